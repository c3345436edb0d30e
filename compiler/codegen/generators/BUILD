load("//tools:kiln.bzl", "identity_sources", "kiln_library")

kiln_library(
    name = "generators",
    deps = [
        "//base",
        "//compiler/codegen:emitters",
        "//compiler/ir",
        "//compiler/loop",
        "//protocol/bundle",
        "//third_party:llvm",
    ],
)

identity_sources()
