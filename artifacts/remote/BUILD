load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "remote",
    deps = [
        "//artifacts/store",
        "//base",
        "//base:digest",
        "//protocol/http",
        "//protocol/schema",
        "//protocol/signing",
        "//third_party:aws",
        "//third_party:curl",
        "//third_party:protobuf",
        "//third_party:pugixml",
    ],
)

kiln_test(
    name = "remote_test",
    deps = [":remote"],
)
