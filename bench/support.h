// What the benchmark programs share: the clock, pinning, and processes that end together.
#pragma once

#include <stddef.h>

// Ends the program if `result` is a negative errno or libfabric error.
void check(long result, const char* action);

// The same for a system call, whose result it passes on.
long check_call(long result, const char* action);

// Seconds, on a clock that is the same in every process of the machine.
double now(void);

// Binds the process to the first of its CPUs for side 0, and to the last for side 1.
void pin(int side);

// Zeroed memory that later children share.
void* allocate_shared(size_t size);

// Runs play(0) to play(count - 1), each in a child. If one fails, it ends the program and them.
void run_children(int count, void (*play)(int index));

// Sorts the values.
double median(double* values, size_t count);
