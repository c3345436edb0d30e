load("//tools:kiln.bzl", "kiln_library", "kiln_test")

kiln_library(
    name = "store",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"] + ["failing_disk.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["failing_disk.h"],
    ),
    deps = [
        "//base",
        "//base:digest",
        "//base:log",
        "//protocol/schema",
        "//third_party:rocksdb",
    ],
)

cc_library(
    name = "failing_disk",
    testonly = True,
    srcs = ["failing_disk.cc"],
    hdrs = ["failing_disk.h"],
    # It extends classes of RocksDB, which is built this way.
    copts = ["-fno-rtti"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [":store"],
)

kiln_test(
    name = "store_test",
    deps = [
        ":failing_disk",
        ":store",
        "//third_party:rocksdb",
    ],
)
