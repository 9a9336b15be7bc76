// Commands that look after a store.
#pragma once

#include "client/cli/commands.h"

namespace dimkey {

Commands AdminCommands();

}  // namespace dimkey
