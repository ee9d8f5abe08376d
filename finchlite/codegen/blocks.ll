; The product of blocks on AMX, which has eight registers of 16 rows by 64 bytes.
; Registers 0 to 3 hold the sums, 4 and 5 the left operand, and 6 and 7 the right one.

declare void @llvm.x86.ldtilecfg(ptr)
declare void @llvm.x86.tilerelease()
declare void @llvm.x86.tileloadd64(i8, ptr, i64)
declare void @llvm.x86.tileloaddt164(i8, ptr, i64)
declare void @llvm.x86.tilestored64(i8, ptr, i64)
declare void @llvm.x86.tdpbf16ps(i8, i8, i8)
declare void @llvm.x86.tdpbssd(i8, i8, i8)

; The operand of ldtilecfg: the palette, and each register's bytes in a row and number of rows.
%Shapes = type {[16 x i8], [16 x i16], [16 x i8]}

; Add `count` steps, of `pairs` words each, to the sums.
define void @steps(ptr %sums, ptr %left, i64 %stride, ptr %right, i64 %count, i64 %pairs,
                   i1 %has.bytes) {
entry:
  %shapes = alloca %Shapes, align 64
  %some = icmp sgt i64 %count, 0
  br i1 %some, label %configure, label %done
configure:
  %rows = trunc i64 %pairs to i8
  %words = trunc i64 %pairs to i16
  %bytes = shl i16 %words, 2
  store %Shapes zeroinitializer, ptr %shapes
  store i8 1, ptr %shapes
  %widths.at = getelementptr %Shapes, ptr %shapes, i32 0, i32 1
  %widths.4 = insertelement <8 x i16> splat (i16 64), i16 %bytes, i32 4
  %widths = insertelement <8 x i16> %widths.4, i16 %bytes, i32 5
  store <8 x i16> %widths, ptr %widths.at, align 2
  %heights.at = getelementptr %Shapes, ptr %shapes, i32 0, i32 2
  %heights.6 = insertelement <8 x i8> splat (i8 16), i8 %rows, i32 6
  %heights = insertelement <8 x i8> %heights.6, i8 %rows, i32 7
  store <8 x i8> %heights, ptr %heights.at, align 1
  call void @llvm.x86.ldtilecfg(ptr %shapes)
  %sums.1 = getelementptr float, ptr %sums, i64 16
  %sums.2 = getelementptr float, ptr %sums, i64 512
  %sums.3 = getelementptr float, ptr %sums, i64 528
  call void @llvm.x86.tileloadd64(i8 0, ptr %sums, i64 128)
  call void @llvm.x86.tileloadd64(i8 1, ptr %sums.1, i64 128)
  call void @llvm.x86.tileloadd64(i8 2, ptr %sums.2, i64 128)
  call void @llvm.x86.tileloadd64(i8 3, ptr %sums.3, i64 128)
  %pitch = shl i64 %stride, 2
  %half = shl i64 %stride, 4
  br label %step
step:
  %turn = phi i64 [0, %configure], [%next.turn, %next]
  %upper = getelementptr [16 x i32], ptr %left, i64 %turn
  %lower = getelementptr i32, ptr %upper, i64 %half
  %first = getelementptr [512 x i32], ptr %right, i64 %turn
  %second = getelementptr i32, ptr %first, i64 16
  br i1 %has.bytes, label %integers, label %floats
floats:
  call void @llvm.x86.tileloadd64(i8 4, ptr %upper, i64 %pitch)
  call void @llvm.x86.tileloaddt164(i8 6, ptr %first, i64 128)
  call void @llvm.x86.tdpbf16ps(i8 0, i8 4, i8 6)
  call void @llvm.x86.tileloaddt164(i8 7, ptr %second, i64 128)
  call void @llvm.x86.tdpbf16ps(i8 1, i8 4, i8 7)
  call void @llvm.x86.tileloadd64(i8 5, ptr %lower, i64 %pitch)
  call void @llvm.x86.tdpbf16ps(i8 2, i8 5, i8 6)
  call void @llvm.x86.tdpbf16ps(i8 3, i8 5, i8 7)
  br label %next
integers:
  call void @llvm.x86.tileloadd64(i8 4, ptr %upper, i64 %pitch)
  call void @llvm.x86.tileloaddt164(i8 6, ptr %first, i64 128)
  call void @llvm.x86.tdpbssd(i8 0, i8 4, i8 6)
  call void @llvm.x86.tileloaddt164(i8 7, ptr %second, i64 128)
  call void @llvm.x86.tdpbssd(i8 1, i8 4, i8 7)
  call void @llvm.x86.tileloadd64(i8 5, ptr %lower, i64 %pitch)
  call void @llvm.x86.tdpbssd(i8 2, i8 5, i8 6)
  call void @llvm.x86.tdpbssd(i8 3, i8 5, i8 7)
  br label %next
next:
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %count
  br i1 %more, label %step, label %finish
finish:
  call void @llvm.x86.tilestored64(i8 0, ptr %sums, i64 128)
  call void @llvm.x86.tilestored64(i8 1, ptr %sums.1, i64 128)
  call void @llvm.x86.tilestored64(i8 2, ptr %sums.2, i64 128)
  call void @llvm.x86.tilestored64(i8 3, ptr %sums.3, i64 128)
  call void @llvm.x86.tilerelease()
  br label %done
done:
  ret void
}

; sums[i, j] += pair_dot(left[i, k], right[k, j]), for i and j below 32 and k below `depth`.
; With `bytes` it is `byte_dot`. The rows of `left` are `stride` elements apart, and the others' 32.
define void @finchlite_block_product(ptr %sums, ptr %left, ptr %right, i64 %stride, i64 %depth,
                                     i64 %bytes) {
  %has.bytes = trunc i64 %bytes to i1
  %whole = sdiv i64 %depth, 16
  %rest = srem i64 %depth, 16
  call void @steps(ptr %sums, ptr %left, i64 %stride, ptr %right, i64 %whole, i64 16,
                   i1 %has.bytes)
  %left.rest = getelementptr [16 x i32], ptr %left, i64 %whole
  %right.rest = getelementptr [512 x i32], ptr %right, i64 %whole
  %last = call i64 @llvm.smin.i64(i64 %rest, i64 1)
  call void @steps(ptr %sums, ptr %left.rest, i64 %stride, ptr %right.rest, i64 %last, i64 %rest,
                   i1 %has.bytes)
  ret void
}
