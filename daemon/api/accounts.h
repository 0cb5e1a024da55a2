/* Accounts, and the rules by which they are admitted. */
#include "../accounts.h"
#include "runner/account.h"
