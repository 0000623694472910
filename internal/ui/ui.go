// Package ui serves the router's live page, which needs nothing but the router. The charts are
// drawn here, by package view; the page's script only fetches them and sends the chat.
package ui

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"slices"

	"baton/internal/report/view"
	"baton/internal/telemetry"
)

// Path is the page's only route: its parts are asked for in the query.
const Path = "/ui"

const (
	// summarized is how many of the latest requests the figures cover.
	summarized = 200
	// listed is how many of them get a row.
	listed = 20
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.js
	script string

	templates = view.Parse(pageText)
	policy    = fmt.Sprintf("default-src 'none'; connect-src 'self'; img-src data:; script-src %s; style-src %s; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
		digest(script), digest(view.CSS))
)

// Source is where the page gets what it shows.
type Source struct {
	// Requests returns the router's records, oldest first.
	Requests func() []telemetry.Request
	// Workers returns what the router knows of its workers.
	Workers func(context.Context) []telemetry.WorkerState
}

// Handler answers GET requests for Path.
func Handler(source Source) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("request"):
			source.servePath(w, query.Get("request"))
		case query.Has("live"):
			render(w, "live", source.live(r.Context()))
		default:
			render(w, "page", page{template.JS(script), source.live(r.Context())})
		}
	})
}

type page struct {
	Script template.JS
	Live   live
}

// live is the part of the page that is drawn again and again.
type live struct {
	Workers []worker
	Summary view.Summary
	Recent  []view.Row
}

type worker struct {
	telemetry.WorkerState
	CacheKnown bool
	CacheShare float64
}

func (s Source) live(ctx context.Context) live {
	requests := s.Requests()
	requests = requests[max(0, len(requests)-summarized):]
	recent := slices.Clone(requests[max(0, len(requests)-listed):])
	slices.Reverse(recent)
	l := live{Summary: view.Summarize(requests), Recent: view.Rows(recent)}
	for _, state := range s.Workers(ctx) {
		w := worker{WorkerState: state, CacheKnown: state.CacheUse != nil}
		if w.CacheKnown {
			w.CacheShare = *state.CacheUse
		}
		l.Workers = append(l.Workers, w)
	}
	return l
}

func (s Source) servePath(w http.ResponseWriter, id string) {
	var journeys []view.Journey
	for _, request := range s.Requests() {
		if request.ID == id {
			journeys = append(journeys, view.Follow(request))
		}
	}
	if len(journeys) == 0 {
		http.Error(w, "The router has no record of that request: it has not finished, or is too old.", http.StatusNotFound)
		return
	}
	render(w, "journeys", journeys)
}

func render(w http.ResponseWriter, name string, data any) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, name, data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cache-Control", "no-store")
	_, _ = html.WriteTo(w) // fails only if the client has gone
}

// digest names inline code in a content security policy.
func digest(code string) string {
	sum := sha256.Sum256([]byte(code))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
