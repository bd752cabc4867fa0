"""Points one of CuPy's compiled binding modules at a Python object.

CuPy's Cython modules call each other through a table of C function pointers, `__pyx_capi__`. Each
entry becomes a C stub that calls Python; unlike a ctypes callback, a stub lets exceptions through.
"""

import ctypes
import re

from tests.support.host_cuda import compiler
from tests.support.host_cuda.driver import Unsupported

_NEED_NO_DRIVER = {"check_status", "runtimeGetVersion", "_getCUDAMajorVersion", "get_build_version"}
_PRELUDE = """
#include <stddef.h>
#include <stdint.h>
extern "C" {
void *PyObject_CallFunction(void *, const char *, ...);
long long PyLong_AsLongLong(void *);
double PyFloat_AsDouble(void *);
void Py_DecRef(void *);
void *Py_BuildValue(const char *, ...);
int Py_IsInitialized();
}
"""
_SCALARS = {"int", "unsigned int", "float", "size_t", "intptr_t", "uintmax_t"}

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_kept_alive = []  # The stubs and capsules hold borrowed pointers to these.


def redirect(module, stand_in):
    """Send `module`'s functions to the methods of `stand_in`, and refuse those that it lacks."""
    signatures, stubs = {}, []
    for name, capsule in module.__pyx_capi__.items():
        signature = repr(capsule).split('"')[1]
        if name not in _NEED_NO_DRIVER and (stub := _stub(name, signature)):
            signatures[name] = signature.encode()
            stubs.append(stub)
    library = ctypes.PyDLL(compiler.build(_PRELUDE + "\n".join(stubs)))
    for name, signature in signatures.items():
        target = getattr(stand_in, name, None) or _refusal(name)
        ctypes.c_void_p.in_dll(library, f"target_{name}").value = id(target)
        address = ctypes.cast(getattr(library, f"stub_{name}"), ctypes.c_void_p)
        module.__pyx_capi__[name] = _new_capsule(address, signature, None)
        if hasattr(module, name):
            setattr(module, name, target)
        _kept_alive.append((library, target, signature))


def _refusal(name):
    def refuse(*args, **kwargs):
        raise Unsupported(f"the CUDA call {name}")

    return refuse


def _stub(name, signature):
    """C source for a function of this signature; None for data, and for one that gives a struct."""
    match = re.fullmatch(r"(.*?) ?\((.*)\)", signature)
    if match is None or not (match[1] in _SCALARS or match[1].endswith("*")):
        return None
    returns, given = match[1], match[2].split(", ")
    types = [
        each for each in given if each not in ("", "void") and not re.search("__pyx_[so][kp]", each)
    ]
    types = ["void *" if "*" in each else each if each in _SCALARS else "int" for each in types]
    parameters = ", ".join(f"{each} a{i}" for i, each in enumerate(types))
    codes = "".join("O" if "*" in each else "L" for each in types)
    values = "".join(
        f", {'' if code == 'O' else '(long long)'}a{i}" for i, code in enumerate(codes)
    )
    if returns.endswith("*"):
        returns, ending = "void *", "return result;"
        at_exit = 'Py_BuildValue("")'
    else:
        convert = "PyFloat_AsDouble" if returns == "float" else "PyLong_AsLongLong"
        at_exit = "0"
        on_error = 0 if returns in ("intptr_t", "float") else -1
        ending = f"""if (!result) return {on_error};
            {returns} value = {convert}(result); Py_DecRef(result); return value;"""
    return f"""extern "C" {{
        void *target_{name};
        {returns} stub_{name}({parameters}) {{
            if (!Py_IsInitialized()) return {at_exit};  // CuPy tidies up after modules are gone.
            void *result = PyObject_CallFunction(target_{name}, "({codes})"{values});
            {ending}
        }}
    }}"""
