; A built-in function that calls one kernel on arrays like those of an earlier call. It takes the
; number of threads and the arrays, and gives the result, or None if it does not apply.
; shortcut.py makes its table, and describes it.

declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)

;              count type data rank shape strides base dtype flags
%Array = type {i64,  ptr, ptr, i32, ptr,  ptr,    ptr, ptr,  i32}
;              arguments None entry empty its_arguments frame its_bytes patches their_count examples
%Table = type {i64,      ptr, ptr,  ptr,  ptr,          ptr,  i64,      ptr,    i64,        ptr}

define i1 @is_like(ptr %object, ptr %example) {
entry:
  %old = load %Array, ptr %example
  %type.at = getelementptr %Array, ptr %object, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %old.type = extractvalue %Array %old, 1
  %is_array = icmp eq ptr %type, %old.type
  br i1 %is_array, label %header, label %unlike
header:
  %new = load %Array, ptr %object
  %rank = extractvalue %Array %new, 3
  %old.rank = extractvalue %Array %old, 3
  %dtype = extractvalue %Array %new, 7
  %old.dtype = extractvalue %Array %old, 7
  %flags = extractvalue %Array %new, 8
  %is_aligned = and i32 %flags, 256
  %a = icmp eq i32 %rank, %old.rank
  %b = icmp eq ptr %dtype, %old.dtype
  %c = icmp ne i32 %is_aligned, 0
  %ab = and i1 %a, %b
  %abc = and i1 %ab, %c
  br i1 %abc, label %axes, label %unlike
axes:
  %wide = sext i32 %rank to i64
  %bytes = shl i64 %wide, 3
  %shape = extractvalue %Array %new, 4
  %old.shape = extractvalue %Array %old, 4
  %strides = extractvalue %Array %new, 5
  %old.strides = extractvalue %Array %old, 5
  %shapes = call i32 @memcmp(ptr %shape, ptr %old.shape, i64 %bytes)
  %steps = call i32 @memcmp(ptr %strides, ptr %old.strides, i64 %bytes)
  %either = or i32 %shapes, %steps
  %same = icmp eq i32 %either, 0
  ret i1 %same
unlike:
  ret i1 false
}

define ptr @data_of(ptr %array) {
  %at = getelementptr %Array, ptr %array, i32 0, i32 2
  %data = load ptr, ptr %at
  ret ptr %data
}

define ptr @finchlite_shortcut(ptr %self, ptr %arguments, i64 %count) {
entry:
  %table.at = call ptr @data_of(ptr %self)
  %table = load %Table, ptr %table.at
  %expected = extractvalue %Table %table, 0
  %none = extractvalue %Table %table, 1
  %examples = extractvalue %Table %table, 9
  %has_all = icmp eq i64 %count, %expected
  br i1 %has_all, label %check, label %decline
check:
  %number = phi i64 [1, %entry], [%next.number, %checked]
  %argument.at = getelementptr ptr, ptr %arguments, i64 %number
  %argument = load ptr, ptr %argument.at
  %example.at = getelementptr ptr, ptr %examples, i64 %number
  %example = load ptr, ptr %example.at
  %is_like = call i1 @is_like(ptr %argument, ptr %example)
  br i1 %is_like, label %checked, label %decline
checked:
  %next.number = add i64 %number, 1
  %more = icmp slt i64 %next.number, %count
  br i1 %more, label %check, label %allocate
allocate:
  %empty = extractvalue %Table %table, 3
  %shape = extractvalue %Table %table, 4
  %result = call ptr @PyObject_Call(ptr %empty, ptr %shape, ptr null)
  %refused = icmp eq ptr %result, null
  br i1 %refused, label %forget, label %copy
forget:
  call void @PyErr_Clear()
  br label %decline
copy:
  %template = extractvalue %Table %table, 5
  %bytes = extractvalue %Table %table, 6
  %patches = extractvalue %Table %table, 7
  %patch_count = extractvalue %Table %table, 8
  %frame = alloca i8, i64 %bytes, align 64
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %template, i64 %bytes, i1 false)
  %threads.object = load ptr, ptr %arguments
  %threads = call i64 @PyLong_AsLongLong(ptr %threads.object)
  %threads.at = getelementptr i64, ptr %frame, i64 1
  store i64 %threads, ptr %threads.at
  br label %patch
patch:
  %turn = phi i64 [0, %copy], [%next.turn, %patch]
  %patch.at = getelementptr [3 x i64], ptr %patches, i64 %turn
  %row = load [3 x i64], ptr %patch.at
  %owner = extractvalue [3 x i64] %row, 0
  %slot = extractvalue [3 x i64] %row, 1
  %offset = extractvalue [3 x i64] %row, 2
  %given.at = getelementptr ptr, ptr %arguments, i64 %owner
  %given = load ptr, ptr %given.at
  %is_result = icmp eq i64 %owner, 0
  %array = select i1 %is_result, ptr %result, ptr %given
  %data = call ptr @data_of(ptr %array)
  %address = getelementptr i8, ptr %data, i64 %offset
  %slot.at = getelementptr ptr, ptr %frame, i64 %slot
  store ptr %address, ptr %slot.at
  %next.turn = add i64 %turn, 1
  %again = icmp slt i64 %next.turn, %patch_count
  br i1 %again, label %patch, label %run
run:
  %kernel = extractvalue %Table %table, 2
  %thread = call ptr @PyEval_SaveThread()
  call void %kernel(ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  %status = load i64, ptr %frame
  %well = icmp eq i64 %status, 0
  br i1 %well, label %done, label %fail
done:
  ret ptr %result
fail:                               ; a failed check is left for the ordinary call to find and report
  call void @Py_DecRef(ptr %result)
  %raised.at = getelementptr ptr, ptr %frame, i64 2
  %raised = load ptr, ptr %raised.at
  %is_check = icmp eq ptr %raised, null
  br i1 %is_check, label %decline, label %raise
raise:
  %kind.at = getelementptr %Array, ptr %raised, i32 0, i32 1
  %kind = load ptr, ptr %kind.at
  call void @PyErr_SetObject(ptr %kind, ptr %raised)
  call void @Py_DecRef(ptr %raised)
  ret ptr null
decline:
  call void @Py_IncRef(ptr %none)
  ret ptr %none
}
