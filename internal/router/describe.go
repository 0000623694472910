package router

import (
	"context"
	"errors"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// describe answers /v1/models or /server_info as the first worker that can does.
func (r *router) describe(to *api.Responder, request *http.Request) (err error) {
	err = unavailable(errors.New("no worker is ready"))
	for _, w := range r.checkedView(request.Context()).workers {
		if !w.current().snapshot(w.address).Serves() {
			continue
		}
		var description []byte
		if description, err = r.descriptionBy(request.Context(), w, request.URL.Path); err == nil {
			return to.AnswerRaw(description)
		}
	}
	return err
}

func (r *router) descriptionBy(ctx context.Context, w *worker, path string) ([]byte, error) {
	description, err := r.client.get(ctx, w, path)
	if err != nil {
		return nil, err
	}
	if description, err = dialect.DescriptionForClient(description); err != nil {
		return nil, w.failed(err)
	}
	return description, nil
}
