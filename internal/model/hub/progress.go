package hub

import (
	"fmt"
	"io"
	"os"
	"path"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// meter shows how far one download has come.
type meter interface {
	show(bytes int64)
	stop()
}

// smallFileBytes is the size under which one line says enough.
const smallFileBytes = 8_000_000

// newMeter announces a download that resumes after kept bytes.
func newMeter(w io.Writer, name string, kept, size int64) meter {
	switch {
	case size == unknownSize:
		say(w, "Downloading %s", name)
	case kept > 0:
		say(w, "Resuming %s (%s of %s)", name, formatBytes(kept), formatBytes(size))
	default:
		say(w, "Downloading %s (%s)", name, formatBytes(size))
	}
	if size < smallFileBytes {
		return noMeter{}
	}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return newBarMeter(file, kept, size)
	}
	return &lineMeter{w: w, name: path.Base(name), size: size, quarters: 4 * kept / size}
}

// say prints a line. A download goes on even if nobody can read about it.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(w, format+"\n", args...)
}

func formatBytes(n int64) string {
	switch size := float64(n); {
	case size >= 1e9:
		return fmt.Sprintf("%.1f GB", size/1e9)
	case size >= 1e6:
		return fmt.Sprintf("%.1f MB", size/1e6)
	case size >= 1e3:
		return fmt.Sprintf("%.1f kB", size/1e3)
	default:
		return fmt.Sprintf("%d B", n)
	}
}

type noMeter struct{}

func (noMeter) show(int64) {}
func (noMeter) stop()      {}

// lineMeter prints a line at each quarter, for logs.
type lineMeter struct {
	w              io.Writer
	name           string
	size, quarters int64
}

func (m *lineMeter) show(bytes int64) {
	if quarters := 4 * bytes / m.size; quarters > m.quarters {
		m.quarters = quarters
		say(m.w, "  %s: %d%%", m.name, 25*quarters)
	}
}

func (m *lineMeter) stop() {}

// barMeter draws a bar on a terminal.
type barMeter struct {
	progress *mpb.Progress
	bar      *mpb.Bar
	kept     int64 // left out of the bar, or it would inflate the speed
}

func newBarMeter(terminal *os.File, kept, size int64) barMeter {
	progress := mpb.New(mpb.WithOutput(terminal), mpb.WithWidth(32))
	bar := progress.AddBar(size-kept, mpb.AppendDecorators(
		decor.CountersKiloByte("% .1f / % .1f"),
		decor.AverageSpeed(decor.SizeB1000(0), "  % .1f  "),
		decor.OnComplete(decor.AverageETA(decor.ET_STYLE_GO), ""),
	))
	return barMeter{progress, bar, kept}
}

func (m barMeter) show(bytes int64) { m.bar.SetCurrent(max(bytes-m.kept, 0)) }

func (m barMeter) stop() {
	m.bar.Abort(false) // does nothing to a complete bar
	m.progress.Wait()
}
