load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "codegen",
    linkopts = ["-ldl"],
    visibility = ["//compiler:users"],
    deps = [
        "//compiler/loop",
        "//third_party:llvm",
    ],
)

identity_sources()
