; The POSIX functions that support.ll calls, in terms of those of Windows.

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare i32 @GetCurrentThreadId()
declare i32 @SwitchToThread()
declare i64 @GetTickCount64()
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)

; The thread gets a stack of 8 MiB, as on Linux. 65536 is STACK_SIZE_PARAM_IS_A_RESERVATION.
define i32 @pthread_create(ptr %handle, ptr %attributes, ptr %start, ptr %argument) {
entry:
  %thread = call ptr @CreateThread(
      ptr null, i64 8388608, ptr %start, ptr %argument, i32 65536, ptr null)
  %refused = icmp eq ptr %thread, null
  br i1 %refused, label %fail, label %detach
detach:
  call i32 @CloseHandle(ptr %thread)
  ret i32 0
fail:
  ret i32 1
}

define i64 @pthread_self() {
  %id = call i32 @GetCurrentThreadId()
  %wide = zext i32 %id to i64
  ret i64 %wide
}

define i32 @sched_yield() {
  call i32 @SwitchToThread()
  ret i32 0
}

define i32 @clock_gettime(i32 %clock, ptr %time) {
  %milliseconds = call i64 @GetTickCount64()
  %seconds = udiv i64 %milliseconds, 1000
  %rest = urem i64 %milliseconds, 1000
  %nanoseconds = mul i64 %rest, 1000000
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  store i64 %seconds, ptr %time
  store i64 %nanoseconds, ptr %nanoseconds.at
  ret i32 0
}

define i32 @pthread_mutex_init(ptr %mutex, ptr %attributes) {
  call void @InitializeSRWLock(ptr %mutex)
  ret i32 0
}

define i32 @pthread_mutex_lock(ptr %mutex) {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define i32 @pthread_mutex_unlock(ptr %mutex) {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define i32 @pthread_cond_init(ptr %condition, ptr %attributes) {
  call void @InitializeConditionVariable(ptr %condition)
  ret i32 0
}

; The timeout -1 is INFINITE.
define i32 @pthread_cond_wait(ptr %condition, ptr %mutex) {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret i32 0
}

define i32 @pthread_cond_broadcast(ptr %condition) {
  call void @WakeAllConditionVariable(ptr %condition)
  ret i32 0
}
