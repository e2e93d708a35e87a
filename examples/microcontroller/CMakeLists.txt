# A net that runs and learns on a Cortex-M4, with no heap and no operating system:
#
#   cmake -S examples/microcontroller -B firmware --toolchain cortex-m4.cmake && cmake --build firmware
#   qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel firmware/sine.elf
#
# It needs `doppio` on the PATH.
cmake_minimum_required(VERSION 3.25)
project(sine LANGUAGES C)
set(CMAKE_C_STANDARD 99)
add_compile_options(-Os -Wall -Wextra -pedantic -Werror)

include(../../cmake/doppio-compile.cmake)
doppio_compile(model NET model.pbtxt INIT init.pbtxt SHAPE x=1x1 target=1x1
               OPTIONS --loss "mse(y, target)" --optimizer adam --lr 0.01)

add_executable(sine.elf main.c board.c)
target_link_libraries(sine.elf PRIVATE model)
target_link_options(sine.elf PRIVATE -nostartfiles --specs=nano.specs -T${PROJECT_SOURCE_DIR}/board.ld)
