/* The release that this source tree builds. */
#pragma once

#define WARREN_VERSION "0.2.0"
