filegroup(
    name = "cluster",
    srcs = glob(["*/*"]),
    visibility = ["//tests:__subpackages__"],
)
