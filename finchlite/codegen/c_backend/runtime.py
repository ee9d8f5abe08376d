"""The C through which a kernel reaches its frame, the allocator and the thread pool."""

from finchlite.codegen.frame import DETAILS, STATUS

#: The table of `support.FOR_KERNELS`, in that order.
SUPPORT = "finchlite_support"

DEFINITIONS = {
    SUPPORT: f"""\
/* The allocator, the thread pool, signals and the matrix unit. The loader fills these in. */
struct {{
    void *(*reserve)(void *old, int64 bytes, int64 keep);
    void (*release)(void *buffer);
    void (*parallel)(int64 *frame, void (*task)(int64 *, void *, int64, int64), void *closure,
            int64 count, int64 grain, int64 batch);
    int64 (*poll)(int64 *frame);
    void (*block_product)(void *sums, const void *left, const void *right, int64 stride,
            int64 depth, int64 has_bytes);
}} {SUPPORT};""",
    "finchlite_reserve": f"""\
/* Room for `bytes` in place of `old`, or null. It overlaps no other buffer. */
__attribute__((malloc, noinline))
static void *finchlite_reserve(void *old, int64 bytes, bool keep) {{
    return {SUPPORT}.reserve(old, bytes, keep);
}}""",
    "finchlite_bytes": """\
/* A negative size, or a product that overflows, gives -1: more than there can be. */
INLINE int64 finchlite_bytes(int64 bytes, int64 size) {
    return bytes < 0 || size < 0 || __builtin_mul_overflow(bytes, size, &bytes) ? -1 : bytes;
}""",
    "finchlite_prefetch": """\
/* The element may lie outside the buffer, so its address is reckoned as an integer. */
INLINE void finchlite_prefetch(const void *buffer, uint64 size, int64 index) {
    __builtin_prefetch((const void *)((uint64)buffer + size * (uint64)index));
}""",
    "finchlite_trips": """\
/* Loops with a stride count their turns, since the index could wrap around on passing its end. */
INLINE int64 finchlite_trips(int64 low, int64 high, uint64 stride) {
    return low < high ? (int64)(((uint64)high - (uint64)low - 1) / stride + 1) : 0;
}""",
    "finchlite_fail": f"""\
/* Report an error, unless another thread already has. */
__attribute__((cold, noinline))
static void finchlite_fail(int64 *frame, int64 status, int count, const int64 *details) {{
    int64 none = 0;
    if (__atomic_compare_exchange_n(&frame[{STATUS}], &none, status, 0, __ATOMIC_RELAXED,
            __ATOMIC_RELAXED)) {{
        for (int place = 0; place < count; place++) frame[{DETAILS} + place] = details[place];
    }}
}}""",
    "finchlite_poll": f"""\
/* Let Python handle signals, and tell whether the call has failed. */
__attribute__((cold, noinline))
static bool finchlite_poll(int64 *frame) {{
    return {SUPPORT}.poll(frame) != 0;
}}""",
    "finchlite_failed": f"""\
INLINE bool finchlite_failed(int64 *frame) {{
    return __atomic_load_n(&frame[{STATUS}], __ATOMIC_RELAXED) != 0;
}}""",
}
