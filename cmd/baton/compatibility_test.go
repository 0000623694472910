package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/launch"
	"baton/internal/testmodel"
)

const (
	supported  = "Supported"
	noEffect   = "No effect"
	notBuilt   = "Not built yet"
	outOfScope = "Out of scope"
)

// claims returns the status that docs/compatibility.md gives each name of a
// kind. What differs still works, so it counts as supported.
func claims(t *testing.T, kind string) map[string]string {
	t.Helper()
	page, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	statuses := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^\| `+kind+` \| (.*?) \| (.*?) \|`).FindAllStringSubmatch(string(page), -1) {
		status := strings.Replace(row[2], "Differs", supported, 1)
		if !slices.Contains([]string{supported, noEffect, notBuilt, outOfScope}, status) {
			t.Errorf("the row %s has an unknown status", row[0])
		}
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(row[1], -1) {
			statuses[name[1]] = status
		}
	}
	if len(statuses) == 0 {
		t.Fatalf("the table has no row of the kind %s", kind)
	}
	return statuses
}

func TestCompatibilityOfCommands(t *testing.T) {
	claimed := claims(t, "Command")
	for _, cmd := range linkCommand(nil).Commands() {
		status := claimed[cmd.Name()]
		if cmd.Hidden && (status == "" || !strings.Contains(cmd.RunE(cmd, nil).Error(), strings.ToLower(status))) || !cmd.Hidden && status != supported {
			t.Errorf("%s is wrongly listed as %q", cmd.Name(), status)
		}
		delete(claimed, cmd.Name())
	}
	if len(claimed) > 0 {
		t.Errorf("there are no such commands as %v", claimed)
	}
}

func TestCompatibilityOfFlags(t *testing.T) {
	for _, cmd := range linkCommand(nil).Commands() {
		if cmd.Hidden {
			continue
		}
		listed := map[string]bool{launch.SupervisedFlag: true}
		for name, status := range claims(t, "Flag of "+cmd.Name()) {
			f := cmd.Flags().Lookup(strings.TrimPrefix(name, "--"))
			if !strings.HasPrefix(name, "--") {
				f = cmd.Flags().ShorthandLookup(name[1:])
			}
			if f == nil {
				t.Errorf("%s has no flag %s", cmd.Name(), name)
				continue
			}
			if got := flagStatus(cmd, f); got != status {
				t.Errorf("%s %s is listed as %q, but is %q", cmd.Name(), name, status, got)
			}
			listed[f.Name] = true
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !listed[f.Name] {
				t.Errorf("the table lacks %s --%s", cmd.Name(), f.Name)
			}
		})
	}
}

// flagStatus gives a flag a value that is nobody's default, and sees what the loader says.
func flagStatus(cmd *cobra.Command, f *pflag.Flag) string {
	option, ok := f.Value.(optionValue)
	if !ok {
		return supported
	}
	_ = option.Set(cmp.Or(f.NoOptDefVal, "2")) // it only records
	override := (*option.overrides)[len(*option.overrides)-1]
	_, findings := config.LoadWorker(config.File{}, override)
	if cmd.Name() == "disaggregated" {
		_, findings = config.LoadDisagg(config.File{}, override)
	}
	switch text := fmt.Sprint(findings); {
	case findings.Count(config.NotBuilt) > 0:
		return notBuilt
	case findings.Count(config.NoEffect) > 0:
		return noEffect
	case strings.Contains(text, " key"):
		return text
	}
	return supported
}

func TestCompatibilityOfRoutes(t *testing.T) {
	t.Parallel()
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0", "--set", "disagg_cluster={}")
	for kind, url := range map[string]string{"Worker route": up.ChildURL("generation-0"), "Router route": up.URL()} {
		for route, status := range claims(t, kind) {
			method, path, _ := strings.Cut(route, " ")
			code, answer := call(t, method, url+path, "")
			if exists := code != http.StatusNotFound && code != http.StatusMethodNotAllowed; exists != (status == supported) {
				t.Errorf("%s %s is listed as %q, but answers %d: %s", kind, route, status, code, answer)
			}
		}
	}
}

func TestCompatibilityOfRequestFields(t *testing.T) {
	for name, status := range claims(t, "Request field") {
		var answers []string
		for _, endpoint := range []api.Endpoint{api.Completions, api.Chat} {
			_, err := api.ParseRequest(endpoint, fmt.Appendf(nil, `{%q: [[-1]]}`, name)) // a value that no field takes
			if answer := fmt.Sprint(err); !strings.Contains(answer, "not a known field") {
				answers = append(answers, answer)
			}
		}
		isRefused := strings.Contains(fmt.Sprint(answers), "is not supported")
		if len(answers) == 0 || isRefused != (status == notBuilt || status == outOfScope) {
			t.Errorf("%s is listed as %q, but the parser says %q", name, status, answers)
		}
	}
}
