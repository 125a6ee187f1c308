// Linked into each model for Windows. It carries its own copy of MinGW's runtime, which was not
// made to be unloaded, nor to meet MSVC's. The linker sends calls of NAME to __wrap_NAME.
#include <atomic>
#include <cstdint>
#include <iterator>
#include <stdexcept>

extern "C" {

// The threads library never frees its slot of thread-local storage, and a process has only 1088.
static std::atomic<bool> taken[1088];
extern uint32_t (*__real___imp_TlsAlloc)();
extern int (*__real___imp_TlsFree)(uint32_t);

static uint32_t take_slot() {
  const uint32_t slot = __real___imp_TlsAlloc();
  if (slot < std::size(taken)) taken[slot] = true;
  return slot;
}

static int free_slot(uint32_t slot) {
  return slot < std::size(taken) && taken[slot].exchange(false) && __real___imp_TlsFree(slot);
}

__attribute__((destructor(101))) static void free_slots_last_of_all() {
  for (uint32_t slot = 0; slot < std::size(taken); ++slot) free_slot(slot);
}

auto __wrap___imp_TlsAlloc = take_slot;
auto __wrap___imp_TlsFree = free_slot;

// A thread-local with a destructor would keep the DLL loaded, and then hang its thread's exit. A
// model's only one is the text of its last error, which is far less to lose.
int __wrap___cxa_thread_atexit(void (*)(void*), void*, void*) { return 0; }

// Not the delegate's: this code could neither catch what MSVC's throws, nor clean up after it.
void aoti_torch_check(bool holds, const char*, const char*, uint32_t, const char* message) {
  if (!holds) throw std::runtime_error(message ? message : "a check failed");
}

}  // extern "C"
