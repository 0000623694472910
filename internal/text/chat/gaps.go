package chat

import (
	"encoding/json/jsontext"
	"strings"
)

// gaps is what a template cannot render, as trial conversations show.
type gaps struct {
	tools     bool // it leaves out the list of tools
	calls     bool // it leaves out or refuses earlier calls
	parallel  bool // it takes only one call in a message
	system    bool // it leaves out or refuses a system message
	developer bool // it does not know that role
	// These say that it takes one message of that role, but not two in a row.
	systems, users bool
}

func findGaps(t *Template) gaps {
	shows := func(messages string) bool {
		prompt, err := t.Render(Input{Messages: jsontext.Value(messages), Tools: trialTools})
		return err == nil && strings.Contains(prompt, "trial_value")
	}
	hello := Input{Messages: jsontext.Value(`[` + trialGreeting + `]`), AddGenerationPrompt: true}
	without, err := t.Render(hello)
	hello.Tools = trialTools
	with, toolsErr := t.Render(hello)
	const instructions, greeting = `{"role": "system", "content": "trial_value"}`, `{"role": "user", "content": "trial_value"}`
	hasSystem := shows(`[` + instructions + `, ` + trialGreeting + `]`)
	return gaps{
		systems:   hasSystem && !shows(`[{"role": "system", "content": "Hello"}, `+instructions+`, `+trialGreeting+`]`),
		users:     shows(`[`+greeting+`]`) && !shows(`[`+trialGreeting+`, `+greeting+`]`),
		tools:     err == nil && toolsErr == nil && with == without,
		calls:     !shows(trialCalls(trialCall)),
		parallel:  !shows(trialCalls(strings.NewReplacer("trial_value", "here", "call00001", "call00000").Replace(trialCall) + "," + trialCall)),
		system:    !hasSystem,
		developer: !strings.Contains(t.source, developer),
	}
}

func (g gaps) takesOne(role string) bool {
	return role == system && g.systems || role == user && g.users
}
