"""Rules that every folder of Kiln uses."""

load(":layers.bzl", "users_of")

def kiln_library(name, srcs = None, hdrs = None, copts = [], **kwargs):
    """A library that is visible to the folders that tools/layers.bzl allows.

    Its sources are compiled as one translation unit (a unity build), so that GCC parses the headers
    and instantiates the templates that they share only once. A name that is private to one source
    must therefore differ from those of the library's other sources.

    Args:
      name: the library's name.
      srcs: by default, all the folder's sources apart from its tests.
      hdrs: by default, all the folder's headers.
      copts: more flags for the compiler.
      **kwargs: passed to cc_library.
    """
    if srcs == None:
        srcs = native.glob(["*.cc"], exclude = ["*_test.cc"])
    includes = ["'#include \"{}/{}\"'".format(native.package_name(), src) for src in srcs]
    native.genrule(
        name = name + "_unit",
        outs = [name + ".unit.cc"],
        cmd = "printf '%s\\n' {} > $@".format(" ".join(includes)),
    )
    native.cc_library(name = name + "_sources", textual_hdrs = srcs)
    native.cc_library(
        name = name,
        srcs = [name + ".unit.cc"],
        hdrs = native.glob(["*.h"]) if hdrs == None else hdrs,
        # GCC takes an included source for a header, and would warn of its private types.
        copts = copts + ["-Wno-subobject-linkage"],
        implementation_deps = [name + "_sources"],
        visibility = users_of(name),
        **kwargs
    )

def kiln_test(name, deps, srcs = None, **kwargs):
    """One test program, by default of all the tests in the folder."""
    native.cc_test(
        name = name,
        srcs = native.glob(["*_test.cc"]) if srcs == None else srcs,
        # Tests spend their time in the code under test, so it is best to compile them quickly.
        copts = ["-O0"],
        deps = deps + ["//third_party:gtest"],
        **kwargs
    )

def identity_sources(name = "identity_sources", srcs = None):
    """Counts sources in the compiler's identity, because they affect generated code."""
    native.filegroup(
        name = name,
        srcs = srcs or native.glob(["*.cc", "*.h"], exclude = ["*_test.cc"]),
        visibility = ["//worker/jobs:__pkg__"],
    )

def runtime_sources(name = "runtime_sources"):
    """A folder that runtime/Makefile builds from, for the test of that build."""
    native.filegroup(
        name = name,
        srcs = native.glob(["**"]),
        visibility = ["//tests/compiler/aarch64:__pkg__"],
    )

def python_test(name, environment, main = None, data = [], tags = [], **kwargs):
    """Runs pytest in a pinned environment, which is the test's tag too because it downloads.

    Args:
      name: the test's name.
      environment: the name of a list in third_party/environments.
      main: the file of tests. By default it is NAME.py.
      data: more files that the tests need.
      tags: more tags.
      **kwargs: passed to sh_test.
    """
    main = main or name + ".py"
    native.sh_test(
        name = name,
        srcs = ["//tests/support:run_pytest.sh"],
        args = [environment, "$(rootpath {})".format(main)],
        data = data + [
            main,
            "//benchmarks",
            "//python",
            "//runtime:libkiln_runtime.so",
            "//tests/support/cuda:libcuda.so.1",
            "//tools:environment",
            "//tools:kiln",
        ],
        size = "enormous",
        tags = tags + [environment, "local"],
        **kwargs
    )
