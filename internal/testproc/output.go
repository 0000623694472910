package testproc

import (
	"strings"
	"sync"
)

// output is a buffer that can be watched while a process writes to it.
type output struct {
	mu    sync.Mutex
	text  strings.Builder
	grown chan struct{}
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
	return o.text.Write(data)
}

// watch returns the text so far, and a channel that closes when there is more.
func (o *output) watch() (string, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grown == nil {
		o.grown = make(chan struct{})
	}
	return o.text.String(), o.grown
}

func (o *output) String() string {
	text, _ := o.watch()
	return text
}
