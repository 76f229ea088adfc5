"""Running a program on the virtual machine: its bytecode, a debugger and a profile."""
