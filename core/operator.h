// All that an operator's file needs. docs/architecture.md shows how to write
// one.

#ifndef DOPPIO_CORE_OPERATOR_H_
#define DOPPIO_CORE_OPERATOR_H_

#include "doppio/core/builder.h"
#include "doppio/core/error.h"
#include "doppio/core/examples.h"
#include "doppio/core/parallel.h"
#include "doppio/core/random.h"
#include "doppio/core/registry.h"
#include "doppio/core/schema.h"
#include "doppio/core/scratch.h"
#include "doppio/core/shapes.h"
#include "doppio/core/view.h"

#endif  // DOPPIO_CORE_OPERATOR_H_
