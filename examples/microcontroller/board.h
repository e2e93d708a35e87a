#ifndef DOPPIO_EXAMPLES_MICROCONTROLLER_BOARD_H_
#define DOPPIO_EXAMPLES_MICROCONTROLLER_BOARD_H_

// Both write to the debugger's console. The second ends the line, and gives six
// decimals of a number under 2000.
void Print(const char* text);
void PrintNumber(float number);

#endif  // DOPPIO_EXAMPLES_MICROCONTROLLER_BOARD_H_
