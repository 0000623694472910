package config

import "regexp"

// Kubernetes names the Service whose endpoints are a section's workers.
type Kubernetes struct {
	// Service is the Service's name.
	Service string `yaml:"service"`
	// Namespace is the Service's; empty means the router's own.
	Namespace string `yaml:"namespace"`
	// Port is the name or number of the workers' HTTP port; empty means the Service's only one.
	Port string `yaml:"port"`
	// CredentialsDir has the files token, ca.crt and namespace; empty means those of the pod.
	CredentialsDir string `yaml:"credentials_dir"`
}

func (k *Kubernetes) check(d *decoder, v *value) {
	if k.Service == "" {
		d.invalid(v, "service is missing: name the Service that selects these workers")
	}
	for _, name := range v.children {
		if name.kind == scalar && name.name != "credentials_dir" && !kubernetesName.MatchString(name.text) {
			d.invalid(name, "%s is not a Kubernetes name: use lower-case letters, digits and hyphens", name)
		}
	}
}

var kubernetesName = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$`)
