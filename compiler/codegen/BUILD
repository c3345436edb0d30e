load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "codegen",
    linkopts = ["-ldl"],
    deps = [
        "//base",
        "//compiler/ir",
        "//compiler/loop",
        "//protocol/bundle",
        "//third_party:llvm",
    ],
)

identity_sources()

kiln_test(
    name = "codegen_test",
    deps = [
        ":codegen",
        "//base",
        "//compiler/loop",
    ],
)
