#include "broker/ui/assets.h"

#define FILES                                                                                                          \
    "access.js, api.js, app.js, bindings.js, chart.js, cluster.js, connections.js, copies.js, definitions.js, "        \
    "dom.js, exchanges.js, format.js, forms.js, groups.js, icon.svg, index.html, keyboard.js, links.js, messages.js, " \
    "policies.js, queues.js, routes.js, search.js, state.js, style.css, widgets.js"

/* Each file's path and then its text, both ending in NUL. An empty path ends the list. */
extern const char ui_files[];
__asm__(".pushsection .rodata\n"
        ".globl ui_files\n"
        "ui_files:\n"
        ".irp name, " FILES "\n"
        ".asciz \"/\\name\"\n"
        ".incbin \"broker/ui/web/\\name\"\n"
        ".byte 0\n"
        ".endr\n"
        ".byte 0\n"
        ".popsection");

static const char *content_type_of(const char *path)
{
    const char *extension = strrchr(path, '.');
    if (strcmp(extension, ".js") == 0)
        return "text/javascript; charset=utf-8";
    if (strcmp(extension, ".css") == 0)
        return "text/css; charset=utf-8";
    return strcmp(extension, ".svg") == 0 ? "image/svg+xml" : "text/html; charset=utf-8";
}

bool ui_asset(struct slice path, struct ui_asset *out)
{
    if (slice_equal(path, SLICE("/")))
        path = SLICE("/index.html");
    for (const char *name = ui_files; *name;) {
        struct slice body = slice_from(name + strlen(name) + 1);
        if (slice_equal(path, slice_from(name))) {
            *out = (struct ui_asset){body, content_type_of(name)};
            return true;
        }
        name = (const char *)body.data + body.size + 1;
    }
    return false;
}
