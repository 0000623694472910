package bench

import (
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// A meter shows how many of a run's requests have ended.
type meter interface {
	advance()
	stop()
}

func newMeter(w io.Writer, name string, requests int) meter {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return &lineMeter{w: w, name: name, requests: requests}
	}
	progress := mpb.New(mpb.WithOutput(w), mpb.WithWidth(32))
	return barMeter{progress, progress.AddBar(int64(requests),
		mpb.PrependDecorators(decor.Name(name+" ")),
		mpb.AppendDecorators(decor.CountersNoUnit("%d / %d  "), decor.Elapsed(decor.ET_STYLE_GO)),
	)}
}

// barMeter draws a bar on a terminal.
type barMeter struct {
	progress *mpb.Progress
	bar      *mpb.Bar
}

func (m barMeter) advance() { m.bar.Increment() }

func (m barMeter) stop() {
	m.bar.Abort(false) // does nothing to a complete bar
	m.progress.Wait()
}

// lineMeter prints a line at each quarter, for logs.
type lineMeter struct {
	w              io.Writer
	name           string
	mu             sync.Mutex
	done, requests int
}

func (m *lineMeter) advance() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.done++; 4*m.done/m.requests > 4*(m.done-1)/m.requests {
		_, _ = fmt.Fprintf(m.w, "%s: %d of %d requests\n", m.name, m.done, m.requests) // the run goes on unwatched
	}
}

func (*lineMeter) stop() {}
