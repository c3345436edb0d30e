load("//tools:kiln.bzl", "kiln_test")

package(default_visibility = [
    "//coordinator:__pkg__",
    "//tests:__pkg__",
    "//tools:__subpackages__",
])

cc_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    deps = [
        "//protocol:vocabulary",
        "//third_party:openssl",
    ],
)

cc_library(
    name = "keys",
    srcs = ["keys.cc"],
    hdrs = ["keys.h"],
    deps = [
        ":digest",
        "//protocol:jobs_schema",
    ],
)

cc_library(
    name = "store",
    srcs = [
        "collect.cc",
        "database.cc",
        "store.cc",
    ],
    hdrs = [
        "collect.h",
        "database.h",
        "store.h",
    ],
    deps = [
        ":digest",
        "//protocol:store_schema",
        "//protocol:wire",
        "//third_party:rocksdb",
    ],
)

cc_library(
    name = "linker",
    srcs = [
        "link.cc",
        "relocate.cc",
    ],
    hdrs = [
        "link.h",
        "relocate.h",
    ],
    visibility = ["//worker:__pkg__"],
    deps = [
        ":keys",
        "//protocol:describe",
    ],
)

cc_library(
    name = "bundle_writer",
    srcs = [
        "atomic_file.cc",
        "bundle_writer.cc",
        "file_update.cc",
        "pack.cc",
    ],
    hdrs = [
        "atomic_file.h",
        "bundle_writer.h",
        "file_update.h",
        "pack.h",
    ],
    deps = [
        ":digest",
        "//protocol:checksum",
        "//protocol:jobs_schema",
    ],
)

filegroup(
    name = "identity_sources",
    srcs = [
        "keys.cc",
        "link.cc",
        "relocate.cc",
    ],
    visibility = ["//worker:__pkg__"],
)

kiln_test(
    name = "artifacts_test",
    deps = [
        ":bundle_writer",
        ":store",
        "//protocol:mapped_file",
    ],
)

cc_library(
    name = "failing_disk",
    testonly = True,
    srcs = ["failing_disk.cc"],
    hdrs = ["failing_disk.h"],
    # As RocksDB is built, whose classes it extends.
    copts = ["-fno-rtti"],
    deps = [":store"],
)
