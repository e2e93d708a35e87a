# Writes the bytes of the file `input` to `output`, as the elements of a C array. Runs as a script.
file(READ ${input} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1,\n" numbers ${bytes})
file(WRITE ${output} ${numbers})
