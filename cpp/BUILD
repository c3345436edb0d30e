cc_library(
    name = "kiln",
    hdrs = glob(["kiln/*.h"]),
    strip_include_prefix = ".",
    visibility = ["//visibility:public"],
    deps = ["//runtime"],
)
