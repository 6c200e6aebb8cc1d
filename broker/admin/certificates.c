/* Operations on the certificates in the files that the node's settings name. */
#include "broker/admin/request.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <time.h>

enum { DAY_S = 24 * 60 * 60, DEFAULT_WITHIN = 4 };

static json_t *name_of(const X509_NAME *name)
{
    struct buf text = {0};
    tls_print_name(name, &text);
    json_t *value = text_to_json(buf_slice(&text));
    buf_deinit(&text);
    return value;
}

static json_t *row_of(const struct request *request, const char *setting, const X509 *certificate)
{
    struct tm end = {0};
    char expires[64];
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end);
    strftime(expires, sizeof expires, "%Y-%m-%dT%H:%M:%SZ", &end);
    json_int_t left_s = timegm(&end) - (json_int_t)(loop_wall_ms(request->node->loop) / 1000);
    return json_pack("{ss so so ss sI}", "setting", setting, "subject", name_of(X509_get_subject_name(certificate)),
                     "issuer", name_of(X509_get_issuer_name(certificate)), "expires", expires, "days_left",
                     left_s / DAY_S - (left_s < 0));
}

/* NULL if it has failed the request. */
static json_t *read_certificates(struct request *request)
{
    static const char *const settings[] = {"ssl_options.certfile", "ssl_options.cacertfile", "management.ssl.certfile",
                                           "management.ssl.cacertfile"};
    json_t *rows = json_array();
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *path = settings_text(request->node->settings, settings[i]);
        FILE *file = path ? fopen(path, "re") : NULL;
        const char *fault = file ? "it holds no certificate" : strerror(errno);
        for (X509 *certificate; file && (certificate = PEM_read_X509(file, NULL, NULL, NULL)); fault = NULL) {
            json_array_append_new(rows, row_of(request, settings[i], certificate));
            X509_free(certificate);
        }
        ERR_clear_error();
        if (file)
            fclose(file);
        if (path && fault) {
            json_decref(rows);
            request_refuse(request, FAULT_UNAVAILABLE, "cannot read %s, %s: %s", settings[i], path, fault);
            return NULL;
        }
    }
    return rows;
}

static void list_certificates(struct request *request)
{
    json_t *rows = read_certificates(request);
    if (rows)
        request_answer_rows(request, rows);
}

/* Zero if it is not a unit. */
static json_int_t days_in(const char *unit)
{
    static const struct {
        const char *name;
        json_int_t days;
    } units[] = {{"days", 1}, {"weeks", 7}, {"", 7}, {"months", 30}, {"years", 365}};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(unit, units[i].name) == 0)
            return units[i].days;
    }
    return 0;
}

static void check_expiration(struct request *request)
{
    const json_t *given = request_argument(request, "within");
    json_int_t within = given ? json_integer_value(given) : DEFAULT_WITHIN;
    json_int_t days = days_in(request_string(request, "unit"));
    if (!days || within < 0 || within > INT32_MAX) {
        request_refuse(request, FAULT_USAGE, "the period must be a whole number of days, weeks, months or years");
        return;
    }
    json_t *rows = read_certificates(request), *row, *expiring = NULL;
    size_t index;
    json_array_foreach(rows, index, row) {
        if (!expiring && json_integer_value(json_object_get(row, "days_left")) < within * days)
            expiring = row;
    }
    if (expiring)
        request_refuse(request, FAULT_UNAVAILABLE, "the certificate of %.*s in %.*s is valid only until %.*s",
                       SLICE_ARGS(document_text(expiring, "subject")), SLICE_ARGS(document_text(expiring, "setting")),
                       SLICE_ARGS(document_text(expiring, "expires")));
    else if (rows)
        request_answer(request, json_pack("{sI}", "days", within * days));
    json_decref(rows);
}

const struct operation certificate_operations[] = {
    {"certificates", "Lists the node's certificates and when they expire", .needs = NEEDS_NOTHING,
     .run = list_certificates, .columns = "setting subject issuer expires days_left", .banner = "Listing certificates"},
    {"check_certificate_expiration",
     "Fails if one expires within so many days, weeks, months or years; by default, 4 weeks",
     {OPTION("within", INTEGER), OPTION("unit", NAME)},
     NEEDS_NOTHING,
     .run = check_expiration,
     .outcome = "No certificate expires within {days} days"},
    {0},
};
