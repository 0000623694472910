#include "textflag.h"

// func pause()
// YIELD does nothing on a core without sibling threads. ISB takes about as long as x86's PAUSE.
TEXT ·pause(SB), NOSPLIT, $0-0
	ISB $15
	RET
