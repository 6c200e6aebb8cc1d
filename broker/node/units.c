#include "broker/node/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Returns what follows the decimal, or NULL. Refuses the signs, exponents and words that strtod would take. */
static const char *read_decimal(const char *text, double *out)
{
    char *end;
    size_t length = strspn(text, "0123456789.");
    *out = strtod(text, &end);
    return length && end == text + length && isfinite(*out) ? end : NULL;
}

bool units_ratio(const char *text, double *out)
{
    const char *rest = read_decimal(text, out);
    return rest && !*rest;
}

static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit++));
    if (!prefix)
        return 0;
    double power = (double)(prefix - prefixes + 1);
    if (strcasecmp(unit, "b") == 0)
        return pow(1000, power);
    return !*unit || strcasecmp(unit, "i") == 0 || strcasecmp(unit, "ib") == 0 ? pow(1024, power) : 0;
}

bool units_bytes(const char *text, uint64_t *out)
{
    double number;
    const char *unit = read_decimal(text, &number);
    if (!unit)
        return false;
    double scale = unit_bytes(unit + strspn(unit, " \t"));
    /* "0.4" alone is a ratio in the wrong place, not a count of bytes. */
    if (scale == 0 || (scale == 1 && strchr(text, '.')) || number * scale >= 0x1p63)
        return false;
    *out = (uint64_t)round(number * scale);
    return true;
}

struct units_text units_show_bytes(uint64_t bytes)
{
    static const char *const names[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double number = (double)bytes;
    size_t unit = 0;
    for (; number >= 1000; unit++)
        number /= 1000;
    struct units_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit > 0, number, names[unit]);
    return shown;
}
