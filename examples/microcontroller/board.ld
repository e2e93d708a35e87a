/* A small part of the memory of Arm's MPS2 board. There is no heap. */
MEMORY {
  flash (rx) : ORIGIN = 0, LENGTH = 32K
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 4K
}

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > flash
  .data : { data_begin = .; *(.data*) data_end = .; } > ram AT > flash
  .bss : { bss_begin = .; *(.bss*) bss_end = .; } > ram
  data_image = LOADADDR(.data);
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
