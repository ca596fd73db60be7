// What the two test doubles share beyond their public headers.
#pragma once
#include <cstddef>
#include <functional>

// The host memory behind a range of "device" memory, or null if the range is not allocated.
char* backing_of(const void* device_pointer, size_t bytes);
// Work runs only when its stream is queried, so a caller that does not wait gets stale data.
bool enqueue(void* stream, std::function<void()> work);
// The GPU that is current on this thread, or -1.
int current_gpu();
