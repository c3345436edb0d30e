load("//tools:kiln.bzl", "identity_sources", "kiln_library", "kiln_test")

kiln_library(
    name = "ir",
    deps = [
        "//base",
        "//third_party:abseil",
    ],
)

identity_sources()

kiln_test(
    name = "ir_test",
    deps = [":ir"],
)
