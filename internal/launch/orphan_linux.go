package launch

import "syscall"

// wakeIfOrphaned lets even a stopped child see that its lifeline has closed.
func wakeIfOrphaned(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGCONT }
