// Starts the processor, and speaks to the debugger by Arm's semihosting.

#include "board.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { kWriteText = 0x04, kExit = 0x18 };
enum { kRunTimeError = 0x20023, kApplicationExit = 0x20026 };

extern char data_image[], data_begin[], data_end[], bss_begin[], bss_end[],
    stack_top[];
int main(void);

static void CallDebugger(int operation, uintptr_t argument) {
  __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xab"
                   :
                   : "r"(operation), "r"(argument)
                   : "r0", "r1", "memory");
}

void Print(const char* text) { CallDebugger(kWriteText, (uintptr_t)text); }

// The C library's printf would want a heap.
void PrintNumber(float number) {
  char text[16] = {[14] = '\n'};
  char* first = text + 14;
  long rest = lroundf(fabsf(number) * 1e6f);
  for (int place = 0; place < 7 || rest > 0; ++place, rest /= 10) {
    if (place == 6) *--first = '.';
    *--first = (char)('0' + rest % 10);
  }
  if (number < 0) *--first = '-';
  Print(first);
}

static void Fail(void) { CallDebugger(kExit, kRunTimeError); }

static void Reset(void) {
  *(volatile uint32_t*)0xe000ed88 |= 0xfu << 20;  // Turns the FPU on.
  __asm__ volatile("dsb; isb");
  memcpy(data_begin, data_image, (size_t)(data_end - data_begin));
  memset(bss_begin, 0, (size_t)(bss_end - bss_begin));
  CallDebugger(kExit, main() == 0 ? kApplicationExit : kRunTimeError);
}

__attribute__((section(".vectors"), used)) static const struct {
  char* stack;
  void (*handlers[3])(void);
} kVectors = {stack_top, {Reset, Fail, Fail}};
