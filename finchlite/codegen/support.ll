; The run-time support of native kernels: buffers, signals and a thread pool.
; support.py fills in the words that start with a dollar sign. On Windows, windows.ll defines the
; POSIX functions.

declare ptr @realloc(ptr, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @sched_yield()
declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @clock_gettime(i32, ptr)
declare i64 @pthread_self()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare void @Py_DecRef(ptr)

; ---- Buffers ----
; Data is aligned to 64 bytes. The two words before it hold its capacity and its malloc block.
;
; malloc gives large blocks back to the system, so a kernel would pay page faults for its panels on
; every call. One spare buffer is therefore kept for each power of two from 64 KiB to 8 MiB.

@spares = global [65 x ptr] zeroinitializer

; The place of the spare that has room for `bytes`, or null if there is none for that size.
define ptr @spare(i64 %bytes) {
  %last = sub i64 %bytes, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 false)
  %place = getelementptr ptr, ptr @spares, i64 %zeros
  %rank = sub i64 %zeros, 41
  %kept = icmp ult i64 %rank, 8
  %result = select i1 %kept, ptr %place, ptr null
  ret ptr %result
}

define void @finchlite_release(ptr %data) {
entry:
  %none = icmp eq ptr %data, null
  br i1 %none, label %done, label %inspect
inspect:
  %capacity.at = getelementptr i64, ptr %data, i64 -2
  %capacity = load i64, ptr %capacity.at
  %place = call ptr @spare(i64 %capacity)
  %wanted = icmp ne ptr %place, null
  %ones = call i64 @llvm.ctpop.i64(i64 %capacity)
  %round = icmp eq i64 %ones, 1
  %keep = and i1 %wanted, %round
  br i1 %keep, label %swap, label %free
swap:
  %evicted = atomicrmw xchg ptr %place, ptr %data acq_rel
  %vacant = icmp eq ptr %evicted, null
  br i1 %vacant, label %done, label %free
free:
  %victim = phi ptr [%data, %inspect], [%evicted, %swap]
  %block.at = getelementptr ptr, ptr %victim, i64 -1
  %block = load ptr, ptr %block.at
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

; A new buffer, or null.
define ptr @obtain(i64 %bytes) {
entry:
  %place = call ptr @spare(i64 %bytes)
  %plain = icmp eq ptr %place, null
  br i1 %plain, label %make, label %look
look:
  %found = atomicrmw xchg ptr %place, ptr null acq_rel
  %vacant = icmp eq ptr %found, null
  %last = sub i64 %bytes, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 false)
  %ones = lshr i64 -1, %zeros
  %rounded = add i64 %ones, 1
  br i1 %vacant, label %make, label %reuse
reuse:
  ret ptr %found
make:
  %room = phi i64 [%bytes, %entry], [%rounded, %look]
  %data = call ptr @regrow(ptr null, i64 0, i64 0, i64 %room)
  ret ptr %data
}

; Reallocate a malloc block whose `kept` bytes of data start at `kept.gap`. On failure it is freed.
define ptr @regrow(ptr %source, i64 %kept.gap, i64 %kept, i64 %room) {
entry:
  %total = add i64 %room, 80
  %block = call ptr @realloc(ptr %source, i64 %total)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %fail, label %align
align:
  %address = ptrtoint ptr %block to i64
  %beyond = add i64 %address, 79
  %aligned = and i64 %beyond, -64
  %gap = sub i64 %aligned, %address
  %data = getelementptr i8, ptr %block, i64 %gap
  %contents = getelementptr i8, ptr %block, i64 %kept.gap
  %shifted = icmp ne i64 %gap, %kept.gap
  %moved = select i1 %shifted, i64 %kept, i64 0
  call void @llvm.memmove.p0.p0.i64(ptr %data, ptr %contents, i64 %moved, i1 false)
  %room.at = getelementptr i64, ptr %data, i64 -2
  store i64 %room, ptr %room.at
  %block.at = getelementptr ptr, ptr %data, i64 -1
  store ptr %block, ptr %block.at
  %large = icmp uge i64 %room, 4194304
  %huge = and i1 %large, $is_linux
  br i1 %huge, label %advise, label %done
advise:                                           ; MADV_HUGEPAGE, as NumPy does: far fewer faults
  %skew = and i64 %address, 4095
  %back = sub i64 0, %skew
  %page = getelementptr i8, ptr %block, i64 %back
  %span = add i64 %total, %skew
  call i32 @madvise(ptr %page, i64 %span, i32 14)
  br label %done
done:
  ret ptr %data
fail:
  call void @free(ptr %source)
  ret ptr null
}

; Room for `bytes`, in `old` if that has it. With `keep` the contents move along, and the capacity
; at least doubles. On failure `old` is released and the result is null.
define ptr @finchlite_reserve(ptr %old, i64 %bytes, i64 %keep) {
entry:
  %absurd = icmp ugt i64 %bytes, 1152921504606846976
  br i1 %absurd, label %fail, label %plausible
plausible:
  %none = icmp eq ptr %old, null
  br i1 %none, label %replace, label %inspect
inspect:
  %capacity.at = getelementptr i64, ptr %old, i64 -2
  %capacity = load i64, ptr %capacity.at
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %same, label %small
same:
  ret ptr %old
small:
  %keeps = icmp ne i64 %keep, 0
  br i1 %keeps, label %carry, label %replace
replace:
  call void @finchlite_release(ptr %old)
  %new = call ptr @obtain(i64 %bytes)
  ret ptr %new
carry:
  %block.at = getelementptr ptr, ptr %old, i64 -1
  %block = load ptr, ptr %block.at
  %address = ptrtoint ptr %old to i64
  %block.address = ptrtoint ptr %block to i64
  %gap = sub i64 %address, %block.address
  %doubled = shl i64 %capacity, 1
  %room = call i64 @llvm.umax.i64(i64 %bytes, i64 %doubled)
  %grown = call ptr @regrow(ptr %block, i64 %gap, i64 %capacity, i64 %room)
  ret ptr %grown
fail:
  call void @finchlite_release(ptr %old)
  ret ptr null
}

; ---- Signals ----
; Kernels poll about once a millisecond: see polls.py. On the main thread, some of the polls let
; Python run its signal handlers. If one raises, as that for Ctrl-C does, the call has failed, and
; each of its threads leaves at its next poll.

@main_thread = global i64 0
@last_tick = global i64 0

define i64 @nanoseconds() {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %parts = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %parts, 0
  %rest = extractvalue {i64, i64} %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}

; Returns the status of the call.
define i64 @finchlite_poll(ptr %frame) noinline {
entry:
  %kind = alloca ptr
  %traceback = alloca ptr
  %self = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %is_main = icmp eq i64 %self, %main
  %before = load atomic i64, ptr %frame monotonic, align 8
  %running = icmp eq i64 %before, 0
  %handles = and i1 %is_main, %running
  br i1 %handles, label %time, label %done
time:
  %now = call i64 @nanoseconds()
  %tick = lshr i64 %now, 26                       ; 67 ms
  %last = load i64, ptr @last_tick
  %due = icmp ne i64 %tick, %last
  br i1 %due, label %ask, label %done
ask:
  store i64 %tick, ptr @last_tick
  %lock = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %stop, label %unlock
stop:
  %exception = getelementptr i64, ptr %frame, i64 2
  call void @PyErr_Fetch(ptr %kind, ptr %exception, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %kind, ptr %exception, ptr %traceback)
  %kind.owned = load ptr, ptr %kind
  call void @Py_DecRef(ptr %kind.owned)
  %traceback.owned = load ptr, ptr %traceback
  call void @Py_DecRef(ptr %traceback.owned)
  store atomic i64 -1, ptr %frame monotonic, align 8
  br label %unlock
unlock:
  call void @PyGILState_Release(i32 %lock)
  br label %done
done:
  %status = load atomic i64, ptr %frame monotonic, align 8
  ret i64 %status
}

; The same for callers that LLVM compiles. It keeps their integer registers, so their loops spill
; less. `preserve_allcc` will not do: the upper lanes of vector registers are lost under it.
define preserve_mostcc i64 @finchlite_cold_poll(ptr %frame) {
  %status = call i64 @finchlite_poll(ptr %frame)
  ret i64 %status
}

; ---- Threads ----
; The caller always works through a loop itself, and offers seats to whichever workers turn up. So a
; loop finishes with no workers at all, as after a fork, and a caller that finds the pool busy just
; runs alone.
;
; The iterations are cut into a region for each thread. A thread begins with the same one in every
; loop, whose data its core may still hold, and then helps with the others.

;           task frame closure grain shares regions their count batch
%Job = type {ptr, ptr,  ptr,    i64,  i64,   ptr,    i64,       i64}
;              next end  the rest of a cache line
%Region = type {i64, i64, [6 x i64]}

@seats = global i64 0, align 64
@job = global ptr null
@finished = global i64 0, align 64
@busy = global i64 0, align 64
@workers = global i64 0
@sleepers = global i64 0
@caller_core = global i32 -1
@mutex = global [128 x i8] zeroinitializer, align 64
@condition = global [128 x i8] zeroinitializer, align 64

; Called once on loading, and again in the child of each fork.
define void @finchlite_reset(i64 %main) {
  store i64 %main, ptr @main_thread
  store i64 0, ptr @seats
  store i64 0, ptr @busy
  store i64 0, ptr @workers
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @condition, ptr null)
  ret void
}

; One turn of a spin loop. Now and then it lets another thread have the core.
define void @relax(i64 %turn) {
  $pause
  %phase = and i64 %turn, 63
  %due = icmp eq i64 %phase, 63
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Cut `count` iterations into `parts` regions, whose lengths differ by one at most.
define void @divide(ptr %regions, i64 %count, i64 %parts) {
entry:
  br label %cut
cut:
  %left = phi i64 [%parts, %entry], [%fewer, %cut]
  %end = phi i64 [%count, %entry], [%start, %cut]
  %length = udiv i64 %end, %left
  %start = sub i64 %end, %length
  %fewer = sub i64 %left, 1
  %next.at = getelementptr %Region, ptr %regions, i64 %fewer, i32 0
  %end.at = getelementptr %Region, ptr %regions, i64 %fewer, i32 1
  store i64 %start, ptr %next.at
  store i64 %end, ptr %end.at
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %cut, label %done
done:
  ret void
}

; Go round the regions, from the thread's own.
define void @work(ptr %job, i64 %thread) {
entry:
  %fields = load %Job, ptr %job
  %regions = extractvalue %Job %fields, 5
  %parts = extractvalue %Job %fields, 6
  %stop = add i64 %thread, %parts
  br label %visit
visit:
  %turn = phi i64 [%thread, %entry], [%next.turn, %visit]
  %place = urem i64 %turn, %parts
  %region = getelementptr %Region, ptr %regions, i64 %place
  call void @drain(%Job %fields, ptr %region)
  %next.turn = add i64 %turn, 1
  %more = icmp ne i64 %next.turn, %stop
  br i1 %more, label %visit, label %done
done:
  ret void
}

; Run the iterations from `start` to `end`, and poll after each batch of them.
define void @run(%Job %job, i64 %start, i64 %end) {
entry:
  %task = extractvalue %Job %job, 0
  %frame = extractvalue %Job %job, 1
  %closure = extractvalue %Job %job, 2
  %batch = extractvalue %Job %job, 7
  br label %next
next:
  %first = phi i64 [%start, %entry], [%last, %next]
  %left = sub i64 %end, %first
  %size = call i64 @llvm.smin.i64(i64 %left, i64 %batch)
  %last = add i64 %first, %size
  call void %task(ptr %frame, ptr %closure, i64 %first, i64 %last)
  %status = call i64 @finchlite_poll(ptr %frame)
  %some = icmp slt i64 %last, %end
  %well = icmp eq i64 %status, 0
  %more = and i1 %some, %well
  br i1 %more, label %next, label %done
done:
  ret void
}

; Take shares of what is left, each smaller than the last, until all is taken or the call has failed.
define void @drain(%Job %job, ptr %next) {
entry:
  %frame = extractvalue %Job %job, 1
  %grain = extractvalue %Job %job, 3
  %shares = extractvalue %Job %job, 4
  %end.at = getelementptr %Region, ptr %next, i32 0, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %first = load atomic i64, ptr %next monotonic, align 8
  %status = load atomic i64, ptr %frame monotonic, align 8
  %left = sub i64 %end, %first
  %some = icmp sgt i64 %left, 0
  %well = icmp eq i64 %status, 0
  %more = and i1 %some, %well
  br i1 %more, label %claim, label %done
claim:
  %share = udiv i64 %left, %shares
  %wanted = call i64 @llvm.smax.i64(i64 %share, i64 %grain)
  %size = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %last = add i64 %first, %size
  %race = cmpxchg ptr %next, i64 %first, i64 %last monotonic monotonic
  %won = extractvalue {i64, i1} %race, 1
  br i1 %won, label %run, label %look
run:
  call void @run(%Job %job, i64 %first, i64 %last)
  br label %look
done:
  ret void
}

; Linux tends to wake a thread on the core of the one that wakes it, and may leave the two there for
; a second while another core idles. So a worker sleeps, and moves if need be, with the caller's core
; taken out of its affinity.

define i32 @core() {
entry:
  br i1 $is_linux, label %ask, label %unknown
ask:
  %core = call i32 @sched_getcpu()
  ret i32 %core
unknown:
  ret i32 -1
}

; Leaves the former set of cores in `saved`, and tells whether it has changed.
define i1 @avoid_caller(ptr %saved) {
entry:
  %others = alloca i1024
  %core = load atomic i32, ptr @caller_core monotonic, align 4
  %known = icmp ult i32 %core, 1024
  %possible = and i1 %known, $is_linux
  br i1 %possible, label %read, label %done
read:
  %unread = call i32 @sched_getaffinity(i32 0, i64 128, ptr %saved)
  %was_read = icmp eq i32 %unread, 0
  br i1 %was_read, label %narrow, label %done
narrow:
  %allowed = load i1024, ptr %saved
  %place = zext i32 %core to i1024
  %bit = shl i1024 1, %place
  %rest = xor i1024 %bit, -1
  %left = and i1024 %allowed, %rest
  store i1024 %left, ptr %others
  %refused = call i32 @sched_setaffinity(i32 0, i64 128, ptr %others)
  %changed = icmp eq i32 %refused, 0
  ret i1 %changed
done:
  ret i1 false
}

define void @restore_cores(i1 %changed, ptr %saved) {
entry:
  br i1 %changed, label %restore, label %done
restore:
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %saved)
  br label %done
done:
  ret void
}

; A worker spins for about half a millisecond after each job, and then sleeps.
define ptr @worker(ptr %number) {
entry:
  %thread = ptrtoint ptr %number to i64
  %cores = alloca i1024
  br label %look
look:
  %turn = phi i64 [0, %entry], [0, %join], [0, %wake], [%next.turn, %wait]
  %free = load atomic i64, ptr @seats monotonic, align 8
  %offered = icmp sgt i64 %free, 0
  br i1 %offered, label %sit, label %wait
sit:
  %fewer = sub i64 %free, 1
  %race = cmpxchg ptr @seats, i64 %free, i64 %fewer seq_cst monotonic
  %won = extractvalue {i64, i1} %race, 1
  br i1 %won, label %locate, label %wait
locate:
  %own = call i32 @core()
  %theirs = load atomic i32, ptr @caller_core monotonic, align 4
  %crowded = icmp eq i32 %own, %theirs
  br i1 %crowded, label %move, label %join
move:
  %moved = call i1 @avoid_caller(ptr %cores)
  call void @restore_cores(i1 %moved, ptr %cores)
  br label %join
join:
  %current = load ptr, ptr @job
  call void @work(ptr %current, i64 %thread)
  atomicrmw add ptr @finished, i64 1 seq_cst
  br label %look
wait:
  call void @relax(i64 %turn)
  %next.turn = add i64 %turn, 1
  %patient = icmp ult i64 %turn, 16384
  br i1 %patient, label %look, label %tire
tire:
  %narrowed = call i1 @avoid_caller(ptr %cores)
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %late = load atomic i64, ptr @seats seq_cst, align 8
  %quiet = icmp eq i64 %late, 0
  br i1 %quiet, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr @condition, ptr @mutex)
  br label %wake
wake:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call void @restore_cores(i1 %narrowed, ptr %cores)
  br label %look
}

; Run task(frame, closure, first, last) over the iterations from 0 to `count`.
; frame.py describes the frame.
define void @finchlite_parallel(
    ptr %frame, ptr %task, ptr %closure, i64 %count, i64 %asked, i64 %batch) {
entry:
  %job = alloca %Job, align 64
  %regions = alloca [64 x %Region], align 64
  %handle = alloca [2 x i64]
  %grain = call i64 @llvm.smax.i64(i64 %asked, i64 1)
  %allowed.at = getelementptr i64, ptr %frame, i64 1
  %allowed = load i64, ptr %allowed.at
  %useful = sdiv i64 %count, %grain
  %threads = call i64 @llvm.smin.i64(i64 %allowed, i64 %useful)
  %helpers = sub i64 %threads, 1
  %job.0 = insertvalue %Job zeroinitializer, ptr %task, 0
  %job.1 = insertvalue %Job %job.0, ptr %frame, 1
  %job.2 = insertvalue %Job %job.1, ptr %closure, 2
  %job.3 = insertvalue %Job %job.2, i64 %grain, 3
  %job.4 = insertvalue %Job %job.3, i64 %batch, 7
  %worthwhile = icmp sgt i64 %helpers, 0
  br i1 %worthwhile, label %enter, label %alone
enter:
  %race = cmpxchg ptr @busy, i64 0, i64 1 acquire monotonic
  %ours = extractvalue {i64, i1} %race, 1
  br i1 %ours, label %staff, label %alone
alone:
  call void @run(%Job %job.4, i64 0, i64 %count)
  ret void
staff:
  %present = load i64, ptr @workers
  %short = icmp slt i64 %present, %helpers
  br i1 %short, label %hire, label %offer
hire:
  %grown = add i64 %present, 1
  %number = inttoptr i64 %grown to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %number)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %hired, label %offer
hired:
  store i64 %grown, ptr @workers
  br label %staff
offer:
  %parts = call i64 @llvm.smin.i64(i64 %threads, i64 64)
  call void @divide(ptr %regions, i64 %count, i64 %parts)
  %shares = shl i64 %threads, 1
  %job.5 = insertvalue %Job %job.4, i64 %shares, 4
  %job.6 = insertvalue %Job %job.5, ptr %regions, 5
  %job.7 = insertvalue %Job %job.6, i64 %parts, 6
  store %Job %job.7, ptr %job
  store ptr %job, ptr @job
  %core = call i32 @core()
  store atomic i32 %core, ptr @caller_core monotonic, align 4
  store atomic i64 0, ptr @finished monotonic, align 8
  store atomic i64 %helpers, ptr @seats seq_cst, align 8
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %rouse = icmp sgt i64 %asleep, 0
  br i1 %rouse, label %signal, label %labour
signal:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @condition)
  br label %labour
labour:
  call void @work(ptr %job, i64 0)
  %empty = atomicrmw xchg ptr @seats, i64 0 seq_cst
  %taken = sub i64 %helpers, %empty
  br label %await
await:
  %turn = phi i64 [0, %labour], [%next.turn, %wait]
  %back = load atomic i64, ptr @finished acquire, align 8
  %all = icmp eq i64 %back, %taken
  br i1 %all, label %leave, label %wait
wait:
  call void @relax(i64 %turn)
  call i64 @finchlite_poll(ptr %frame)
  %next.turn = add i64 %turn, 1
  br label %await
leave:
  store atomic i64 0, ptr @busy release, align 8
  ret void
}

; Run the kernels of a `Chain` (frame.py) in order, until one fails. Gives how many succeeded.
define i64 @finchlite_run_chain(ptr %chain, i64 %threads) {
entry:
  %count = load i64, ptr %chain
  %table = getelementptr i64, ptr %chain, i64 1
  br label %next
next:
  %done = phi i64 [ 0, %entry ], [ %following, %call ]
  %more = icmp slt i64 %done, %count
  br i1 %more, label %call, label %end
call:
  %row.at = getelementptr { ptr, i64 }, ptr %table, i64 %done
  %row = load { ptr, i64 }, ptr %row.at
  %kernel = extractvalue { ptr, i64 } %row, 0
  %start = extractvalue { ptr, i64 } %row, 1
  %frame = getelementptr i64, ptr %chain, i64 %start
  %threads.at = getelementptr i64, ptr %frame, i64 1
  store i64 %threads, ptr %threads.at
  call void %kernel(ptr %frame)
  %status = load i64, ptr %frame
  %following = add i64 %done, 1
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %next, label %end
end:
  ret i64 %done
}
