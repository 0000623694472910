package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"baton/internal/config"
)

// flagAliases maps TensorRT-LLM's other spellings of a flag to ours.
var flagAliases = map[string]string{
	"extra_llm_api_options":             "config",
	"config_file":                       "config",
	"hf_revision":                       "revision",
	"kv_cache_free_gpu_memory_fraction": "free_gpu_memory_fraction",
	"tp_size":                           "tensor_parallel_size",
	"pp_size":                           "pipeline_parallel_size",
	"cp_size":                           "context_parallel_size",
	"ep_size":                           "moe_expert_parallel_size",
	"cluster_size":                      "moe_cluster_parallel_size",
}

// canonicalFlag lets every flag take - for _, and resolves aliases.
func canonicalFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	name = strings.ReplaceAll(name, "-", "_")
	if ours, ok := flagAliases[name]; ok {
		name = ours
	}
	return pflag.NormalizedName(name)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if name, ok := config.Nearest(unknown.GetSpecifiedName(), names); ok {
			return fmt.Errorf("%w: did you mean --%s?", err, name)
		}
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if want, ok := wanted[invalid.GetFlag().Value.Type()]; ok {
			return fmt.Errorf("--%s: %q is not valid: write %s", invalid.GetFlag().Name, invalid.GetValue(), want)
		}
	}
	return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
}

// wanted replaces the messages of strconv, by pflag's name of the type.
var wanted = map[string]string{"int": "a whole number", "float64": "a number", "bool": "true or false"}

// atMost refuses more than n arguments; takes says what the command wants.
func atMost(n int, takes string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > n {
			return fmt.Errorf("unexpected argument %q: %s takes %s", args[n], cmd.CommandPath(), takes)
		}
		return nil
	}
}

// An option is a flag that sets a key of the YAML. Package config checks it.
type option struct {
	flag  string
	short string
	// key is the dotted path, where that is not the flag's name.
	key string
	// kind is the value's name in the help; a switch has none.
	kind string
	// help is empty for a flag that is only known so that config can say that
	// it has no effect or is not built yet.
	help string
}

// optionValue records each use of an option.
type optionValue struct {
	option
	overrides *[]config.Override
}

func (v optionValue) Set(text string) error {
	*v.overrides = append(*v.overrides, config.Override{Flag: "--" + v.flag, Key: cmp.Or(v.key, v.flag), Value: text})
	return nil
}

func (v optionValue) String() string { return "" }
func (v optionValue) Type() string   { return cmp.Or(v.kind, "bool") }

// addOptions defines flags that append to overrides when they are typed.
func addOptions(cmd *cobra.Command, overrides *[]config.Override, options ...option) {
	for _, o := range options {
		f := cmd.Flags().VarPF(optionValue{o, overrides}, o.flag, o.short, o.help)
		f.Hidden = o.help == ""
		if o.kind == "" {
			f.NoOptDefVal = "true"
		}
	}
}

// hidden makes options with no help from a list of names.
func hidden(kind, names string) []option {
	var options []option
	for name := range strings.FieldsSeq(names) {
		options = append(options, option{flag: name, kind: kind})
	}
	return options
}

// setFlag holds the uses of --set.
type setFlag []config.Override

func (s *setFlag) Set(argument string) error {
	override, err := config.ParseSet(argument)
	if err == nil {
		*s = append(*s, override)
	}
	return err
}

func (s *setFlag) String() string { return "" }
func (s *setFlag) Type() string   { return "PATH=VALUE" }
