"""The compiler to register bytecode, and the jitted machine that runs it. See docs/vm.md."""

from workbench.vm.executable import Executable, compile, pipeline
from workbench.vm.machine import VirtualMachine
from workbench.vm.profile import KernelProfile, Profile
from workbench.vm.session import Session

__all__ = ["Executable", "KernelProfile", "Profile", "Session", "VirtualMachine", "compile", "pipeline"]
