//go:build integration

package ui

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// patience is long because it only ends tests that fail.
const patience = 2 * time.Minute

// A tab is a page in headless Chromium, driven over the DevTools pipe.
type tab struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// fetched has each URL that the page asked for, and faults each script error or blocked load.
	fetched, faults []string
}

type object = map[string]any

func openTab(t *testing.T, url string) *tab {
	t.Helper()
	b := startChromium(t)
	target := b.call("Target.createTarget", object{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).Get("sessionId").Str
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", object{})
	}
	if failure := b.call("Page.navigate", object{"url": url}).Get("errorText"); failure.Exists() {
		t.Fatalf("open %s: %s", url, failure)
	}
	b.await(`document.readyState == "complete" && location.href != "about:blank"`)
	return b
}

func startChromium(t *testing.T) *tab {
	t.Helper()
	cmd := exec.Command("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--window-size=1280,900", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root otherwise
	}
	theirCommands, commands := pipe(t)
	replies, theirReplies := pipe(t)
	var log strings.Builder
	cmd.ExtraFiles, cmd.Stderr, cmd.SysProcAttr = []*os.File{theirCommands, theirReplies}, &log, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatalf("install Chromium: %v", err)
	}
	_ = theirReplies.Close() // so that its end is seen at once
	t.Cleanup(func() {
		_ = commands.Close() // which asks it to leave
		stuck := time.AfterFunc(10*time.Second, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
		_ = cmd.Wait()
		if stuck.Stop(); t.Failed() {
			t.Logf("Chromium's log:\n%s", &log)
		}
	})
	if err := replies.SetReadDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return &tab{t: t, commands: commands, replies: bufio.NewReader(replies)}
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// call sends a command, and notes the events that come before its result.
func (b *tab) call(method string, params object) gjson.Result {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	if err == nil {
		_, err = b.commands.Write(append(text, 0))
	}
	for err == nil {
		text, err = b.replies.ReadBytes(0)
		message := gjson.ParseBytes(text)
		if message.Get("id").Int() != int64(b.lastID) {
			b.note(message.Get("method").Str, message.Get("params"))
		} else if failure := message.Get("error"); failure.Exists() {
			err = fmt.Errorf("%s", failure)
		} else {
			return message.Get("result")
		}
	}
	b.t.Fatalf("%s %v: %v; the page's faults: %q", method, params, err, b.faults)
	return gjson.Result{}
}

func (b *tab) note(event string, params gjson.Result) {
	switch {
	case event == "Network.requestWillBeSent":
		b.fetched = append(b.fetched, params.Get("request.url").Str)
	case event == "Runtime.exceptionThrown", event == "Log.entryAdded" && params.Get("entry.source").Str == "security":
		b.faults = append(b.faults, params.Raw)
	}
}

func (b *tab) eval(expression string) gjson.Result {
	b.t.Helper()
	result := b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true})
	if exception := result.Get("exceptionDetails"); exception.Exists() {
		b.t.Fatalf("%s: %s", expression, exception)
	}
	return result.Get("result.value")
}

func (b *tab) await(condition string) {
	b.t.Helper()
	for tick := time.Tick(20 * time.Millisecond); !b.eval(condition).Bool(); {
		<-tick
	}
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf(`document.querySelector(%q).textContent`, selector)).Str
}

func (b *tab) count(selector string) int {
	b.t.Helper()
	return int(b.eval(fmt.Sprintf(`document.querySelectorAll(%q).length`, selector)).Int())
}

// click uses the mouse, so it fails on what is hidden or covered.
func (b *tab) click(selector string) {
	b.t.Helper()
	box := b.eval(fmt.Sprintf(`{ const e = document.querySelector(%q); e.scrollIntoView({block: "center"}); e.getBoundingClientRect().toJSON() }`, selector))
	x, y := box.Get("x").Num+box.Get("width").Num/2, box.Get("y").Num+box.Get("height").Num/2
	for _, action := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": action, "x": x, "y": y, "button": "left", "clickCount": 1})
	}
}

func (b *tab) fill(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.eval(`document.activeElement.select()`)
	b.call("Input.insertText", object{"text": text})
}

// wantSound checks both colour schemes, a phone's width, and that the page asked only for URLs under origin.
func (b *tab) wantSound(origin string) {
	b.t.Helper()
	background := map[string]string{}
	for _, scheme := range []string{"light", "dark"} {
		b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
		background[scheme] = b.eval(`getComputedStyle(document.body).backgroundColor`).Str
	}
	if background["light"] == background["dark"] {
		b.t.Errorf("the backgrounds are %v", background)
	}
	b.call("Emulation.setDeviceMetricsOverride", object{"width": 420, "height": 800, "deviceScaleFactor": 1, "mobile": false})
	if width := b.eval(`document.documentElement.scrollWidth`).Int(); width > 420 {
		b.t.Errorf("on a screen of 420 pixels the page takes %d", width)
	}
	for _, url := range b.fetched {
		if !strings.HasPrefix(url, origin) && !strings.HasPrefix(url, "data:") {
			b.t.Errorf("the page asked for %s", url)
		}
	}
	if injected := b.count("img"); len(b.faults) > 0 || len(b.fetched) == 0 || injected > 0 {
		b.t.Errorf("the page has the faults %q and %d injected elements, after asking for %q", b.faults, injected, b.fetched)
	}
}
