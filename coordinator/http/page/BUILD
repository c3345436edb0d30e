# The dashboard's files, as text in the program.
genrule(
    name = "assets_source",
    srcs = glob([
        "*.css",
        "*.html",
        "*.js",
    ]),
    outs = ["assets.cc"],
    cmd = """{
        echo '#include "coordinator/http/page/assets.h"'
        echo 'std::vector<kiln::coordinator::Asset> kiln::coordinator::PageAssets() { return {'
        for file in $(SRCS); do
            printf '{"%s", R"asset(' "$$(basename $$file)"
            cat $$file
            echo ')asset"},'
        done
        echo '}; }'
    } > $@""",
)

cc_library(
    name = "page",
    srcs = ["assets.cc"],
    hdrs = ["assets.h"],
    visibility = ["//coordinator/http:__pkg__"],
)
