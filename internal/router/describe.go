package router

import (
	"context"
	"errors"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// describe answers /v1/models or /server_info as the first worker that can does.
func (r *router) describe(to *api.Responder, request *http.Request) error {
	description, err := r.description(request.Context(), request.URL.Path)
	if err != nil {
		return err
	}
	return to.AnswerRaw(description)
}

func (r *router) description(ctx context.Context, path string) (description []byte, err error) {
	err = unavailable(errors.New("no worker is ready"))
	for _, w := range r.checkedView(ctx).workers {
		if !w.current().snapshot(w.address).Serves() {
			continue
		}
		if description, err = r.descriptionBy(ctx, w, path); err == nil {
			return description, nil
		}
	}
	return nil, err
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
