#pragma once
#include "common/utf8.h"
