"""What the name of a file says about its format."""

import os

from finchlite.errors import FormatError
from finchlite.io.compression import CODECS

KINDS = ("npy", "npz", "safetensors", "mtx", "tns", "binsparse")
#: The extension of each kind.
ENDINGS = (*KINDS[:-1], "bsp.h5")
_OTHER_COMPRESSIONS = """
    7z bgz br bz bzip2 gzip lz lz4 lzma lzo rar snappy sz tar tbz tbz2 tgz txz tzst z zip zst zstd
"""
#: Other endings, such as those of "run.v2", "weights.0.5" and "x.bin", are just part of a name.
_OTHER_FORMATS = """
    arff asc cfg csv htm html ini ipynb js json json5 jsonl libsvm log md ndjson psv py rst rtf
    svm tab tex text toml tsv txt xml yaml yml
    doc docx ods odt pdf ppt pptx xls xlsb xlsm xlsx
    arrow avro bson cbor db dbf dta duckdb feather ipc lance lmdb mdb msgpack orc parq parquet pq
    sas7bdat sav sql sqlite sqlite3 xpt
    asdf bsp cdf fit fits grb grb2 grib grib2 h4 h5 h5ad hdf hdf4 hdf5 he5 jld jld2 loom mat n5 nc
    nc4 netcdf nwb rda rdata rds root zarr
    caffemodel cbm ckpt coreml dill engine flax ggml gguf hkl joblib keras mlmodel mlpackage
    nemo onnx ort p pb pbtxt pck pdparams pickle pkl proto pt pt2 ptd pte pth ptl sft t7 tflite
    tfrecord tfrecords th torch ubj xnn
    binsparse dot edgelist gexf gml graphml hb mm mmx petsc rb rsa rua smtx sptensor ttx
    avif bmp dcm eps exr gif hdr heic ico jp2 jpeg jpg jxl mgz mha mhd mrc nii nrrd pbm pfm pgm png
    ppm ps psd svg tga tif tiff webp
    aac aiff avi flac m4a mkv mov mp3 mp4 mpeg mpg ogg opus wav webm
    geojson glb gltf gpkg las laz obj pcd ply shp stl vti vtk vtp vtu
    bam bed bigwig bw cif fa fasta fastq pdb vcf
"""


def extension(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def _uncompressed(name: str) -> str:
    return os.path.splitext(name)[0] if extension(name) in CODECS else name


def kind_of(name: str) -> str | None:
    stem = _uncompressed(name)
    if stem.lower().endswith((".bsp.h5", ".bsp.hdf5")):
        return "binsparse"
    return extension(stem) if extension(stem) in ENDINGS else None


def kind_to_write(name: str, kind: str | None) -> str:
    """The kind that `save` writes under this name. A name that would mislead is refused."""
    stem = _uncompressed(name)
    if (ending := extension(stem)) in (*CODECS, *_OTHER_COMPRESSIONS.split()):
        raise FormatError(
            f"finchlite cannot write .{ending} here; to compress a file, end its name in one of "
            f".{', .'.join(CODECS)}"
        )
    if (named := kind_of(name)) and kind not in (None, named):
        raise FormatError(f"the name says {named}, but kind={kind!r}; change one of them")
    if kind := kind or named:
        return kind
    # A name such as "a.mtx.part" is no place for npy either.
    if ending in _OTHER_FORMATS.split() or kind_of(os.path.splitext(stem)[0]) not in (None, "npy"):
        raise FormatError(
            f"finchlite cannot write .{ending} files; end the name in one of "
            f".{', .'.join(ENDINGS)}, or pass kind= to write one of those under this name"
        )
    return "npy"
