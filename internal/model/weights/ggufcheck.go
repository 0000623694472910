package weights

import (
	"fmt"

	"baton/internal/gguf"
)

// MeasureGGUF is the size of a model's tensors. It needs only the headers, and refuses any type that cannot be loaded.
func MeasureGGUF(model *gguf.Model) (bytes int64, err error) {
	for _, file := range model.Files {
		for _, t := range file.Tensors {
			if _, ok := ggufTypes[t.Type.String()]; !ok {
				return 0, fmt.Errorf("%s has %s of type %s, which is not supported: choose a file in Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0, F16, BF16 or F32, such as Q4_K_M", file.Path, t.Name, t.Type)
			}
			bytes += t.Size
		}
	}
	return bytes, nil
}
