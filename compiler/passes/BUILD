load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "passes",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"] + [
            "instruments.cc",
            "pass_manager.cc",
            "rewrite.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "instruments.h",
            "pass_manager.h",
            "rewrite.h",
        ],
    ),
    deps = [
        ":manager",
        "//compiler/ir",
        "//compiler/reference",
        "//protocol/bundle",
    ],
)

# The part that fusion/ may use too.
kiln_library(
    name = "manager",
    srcs = [
        "instruments.cc",
        "pass_manager.cc",
        "rewrite.cc",
    ],
    hdrs = [
        "instruments.h",
        "pass_manager.h",
        "rewrite.h",
    ],
    deps = [
        "//compiler/ir",
        "//third_party:abseil",
    ],
)

identity_sources()

kiln_test(
    name = "passes_test",
    deps = [
        ":manager",
        ":passes",
        "//compiler/ir",
    ],
)
