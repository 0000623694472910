package cpu

import (
	"fmt"
	"slices"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// router holds the routes of the last Dispatch. A row has Chosen of them, in id order.
type router struct {
	device.Routing
	routes []route
	starts []int // by expert, its first dispatched row; then their number
	next   []int // by expert, while rows are being placed

	// By row, room to choose in.
	scores []float32
	ranked []contender
}

type route struct {
	expert, place int32
	weight        float32
}

// contender is an expert or a group of them, and what it ranks by.
type contender struct {
	id  int32
	key float32
}

// NewRouter implements device.Device.
func (d *Device) NewRouter(routing device.Routing, rows int) (device.Router, error) {
	open := routing.Experts
	if g := routing.Groups; g > 0 {
		open = routing.Experts / g * routing.ChosenGroups
		if routing.Experts%g != 0 || routing.ChosenGroups > g || routing.PerGroup < 1 || routing.PerGroup > routing.Experts/g {
			open = 0
		}
	}
	if routing.Chosen < 1 || routing.Chosen > open {
		return device.Router{}, fmt.Errorf("make a router: no choice is possible with %+v", routing)
	}
	d.routers = append(d.routers, &router{
		Routing: routing,
		routes:  make([]route, rows*routing.Chosen),
		starts:  make([]int, routing.Experts+1),
		next:    make([]int, routing.Experts),
		scores:  make([]float32, rows*routing.Experts),
		ranked:  make([]contender, rows*(routing.Experts+routing.Groups)),
	})
	return device.Router{Handle: device.Handle(len(d.routers))}, nil
}

func (r *router) routesOf(row int) []route { return r.routes[row*r.Chosen:][:r.Chosen] }

// Dispatch implements device.Device.
func (d *Device) Dispatch(dst, x, logits device.Tensor, bias device.Vector, handle device.Router) {
	r := d.routers[handle.Handle-1]
	require(logits.Rows == x.Rows && logits.Cols == r.Experts && dst.Rows == x.Rows*r.Chosen && dst.Cols == x.Cols, "Dispatch: shapes differ")
	require(dst.Rows <= len(r.routes) && (bias.Handle == 0 || bias.Len == r.Experts), "Dispatch: too many rows, or a bias of the wrong length")
	d.runRows(rowOperation{do: chooseRow, dst: d.view(logits), bias: d.vector(bias), router: r})
	r.place(r.routes[:dst.Rows])
	d.runRows(rowOperation{do: dispatchRow, dst: d.view(x), x: d.view(dst), router: r})
}

func chooseRow(j *rowJob, row int) {
	r, logits := j.router, j.dst.row(row)
	scores, ranked := r.scores[row*r.Experts:][:r.Experts], r.ranked[row*(r.Experts+r.Groups):][:r.Experts+r.Groups]
	r.score(j.kernels, scores, logits)
	experts := ranked[:r.Experts]
	for i := range experts {
		experts[i] = contender{int32(i), logits[i]}
		if j.bias != nil {
			experts[i].key = scores[i] + j.bias[i]
		}
	}
	if r.Groups > 0 {
		experts = r.keepBestGroups(experts, ranked[r.Experts:])
	}
	routes, total := r.routesOf(row), float32(0x1p-66) // so that scores of 0 stay 0
	for i, chosen := range byID(best(experts, r.Chosen)) {
		routes[i] = route{expert: chosen.id, weight: scores[chosen.id]}
		total += scores[chosen.id]
	}
	for i := range routes {
		if r.Normalize {
			routes[i].weight /= total
		}
		routes[i].weight *= r.Scale
	}
}

func (r *router) score(kernels *kernel.Set, scores, logits []float32) {
	if !r.Sigmoid {
		scale(scores, 1/kernels.ExpSum(scores, logits, kernels.Max(logits), 1))
		return
	}
	for i, logit := range logits {
		scores[i] = 1 / (1 + kernel.Exp(min(-logit, -kernel.ExpFloor)))
	}
}

// keepBestGroups moves the experts of the chosen groups to the front, and returns them.
func (r *router) keepBestGroups(experts, groups []contender) []contender {
	size := r.Experts / r.Groups
	for i := range groups {
		groups[i] = contender{id: int32(i)}
		for _, expert := range best(experts[i*size:][:size], r.PerGroup) {
			groups[i].key += expert.key
		}
	}
	for i, group := range byID(best(groups, r.ChosenGroups)) {
		copy(experts[i*size:], experts[int(group.id)*size:][:size])
	}
	return experts[:r.ChosenGroups*size]
}

// best moves the best few to the front, and returns them. Even among NaNs it finds that many.
func best(all []contender, count int) []contender {
	for i := range count {
		leader := i
		for at := i + 1; at < len(all); at++ {
			if a, b := all[at], all[leader]; a.key > b.key || a.key == b.key && a.id < b.id {
				leader = at
			}
		}
		all[i], all[leader] = all[leader], all[i]
	}
	return all[:count]
}

func byID(few []contender) []contender {
	slices.SortFunc(few, func(a, b contender) int { return int(a.id - b.id) })
	return few
}

// place sorts the routes by expert, by counting.
func (r *router) place(routes []route) {
	clear(r.next)
	for _, to := range routes {
		r.next[to.expert]++
	}
	for expert, count := range r.next {
		r.next[expert], r.starts[expert+1] = r.starts[expert], r.starts[expert]+count
	}
	for i, to := range routes {
		routes[i].place = int32(r.next[to.expert])
		r.next[to.expert]++
	}
}

// dispatchRow goes by the rows that it reads, so those are j.dst.
func dispatchRow(j *rowJob, row int) {
	for _, to := range j.router.routesOf(row) {
		dispatched := j.x.row(int(to.place))
		copy(dispatched, j.dst.row(row))
		if j.router.WeighInputs {
			scale(dispatched, to.weight)
		}
	}
}

// ExpertRow implements device.Device.
func (d *Device) ExpertRow(handle device.Router, expert int) int {
	return d.routers[handle.Handle-1].starts[expert]
}

// Combine implements device.Device.
func (d *Device) Combine(dst, outputs device.Tensor, handle device.Router) {
	r := d.routers[handle.Handle-1]
	require(outputs.Rows == r.starts[r.Experts] && outputs.Rows == dst.Rows*r.Chosen && outputs.Cols == dst.Cols, "Combine: shapes differ")
	d.runRows(rowOperation{do: combineRow, dst: d.view(dst), x: d.view(outputs), router: r})
}

func combineRow(j *rowJob, row int) {
	for _, from := range j.router.routesOf(row) {
		if j.router.WeighInputs {
			from.weight = 1
		}
		j.kernels.Blend(j.dst.row(row), j.x.row(int(from.place)), 1, from.weight)
	}
}
