package device

// Stack is matrices of one shape that are multiplied together: a layer's experts, or its heads.
type Stack struct {
	Handle       Handle
	Len, In, Out int
}

// Routing says how a row's experts, and their weights, follow from a logit for each expert.
//
// Experts are ranked by logit or, given a bias, by score plus bias. Of equals, the lower id wins.
type Routing struct {
	Experts, Chosen int
	Sigmoid         bool // makes the scores, instead of a softmax
	// Only the best ChosenGroups of Groups equal runs of experts are chosen from. A
	// group ranks by the sum of its best PerGroup experts. With no Groups, all are open.
	Groups, ChosenGroups, PerGroup int
	// A weight is a score times Scale. Normalize first makes the chosen scores add up to 1.
	Normalize bool
	Scale     float32
	// WeighInputs applies a weight to the expert's input, instead of its output.
	WeighInputs bool
}

// Router remembers where Dispatch last sent each row. That stays on the device.
type Router struct{ Handle Handle }

// Activation says how a gate opens. The zero value is SwiGLU: silu(gate) * up.
type Activation struct {
	GELU bool // gelu(gate) * up, in the tanh approximation
	// With a Limit it is gpt-oss's gate * sigmoid(Slope*gate) * (up+1), where gate
	// is first capped at Limit, and up on both sides.
	Limit, Slope float32
}
