"""Rules that every folder of Kiln uses."""

def kiln_library(name, **kwargs):
    """One library of all the sources in a folder, apart from its tests."""
    native.cc_library(
        name = name,
        srcs = native.glob(["*.cc"], exclude = ["*_test.cc"]),
        hdrs = native.glob(["*.h"]),
        **kwargs
    )

def kiln_test(name, deps, **kwargs):
    """One test program of all the tests in a folder."""
    native.cc_test(
        name = name,
        srcs = native.glob(["*_test.cc"]),
        deps = deps + ["//third_party:gtest"],
        **kwargs
    )

def identity_sources(name = "identity_sources"):
    """Counts a folder's sources in the compiler's identity, because they affect generated code."""
    native.filegroup(
        name = name,
        srcs = native.glob(["*.cc", "*.h"], exclude = ["*_test.cc"]),
        visibility = ["//worker:__pkg__"],
    )

def python_test(name, environment, data = [], tags = []):
    """Runs NAME.py with pytest in a pinned environment, which is its tag too because it downloads."""
    native.sh_test(
        name = name,
        srcs = ["//tests:run_pytest.sh"],
        args = [environment, "$(rootpath {}.py)".format(name)],
        data = data + [
            name + ".py",
            "//python",
            "//runtime:libkiln_runtime.so",
            "//tests/cuda:libcuda.so.1",
            "//tools:environment",
            "//tools:kiln",
            "//benchmarks",
        ],
        size = "enormous",
        tags = tags + [environment, "local"],
    )
