package cli

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// podKey names a pod on a node. The namespace is empty where it is not known.
type podKey struct{ node, namespace, name string }

// activePods are the pods that have not ended.
type activePods map[podKey]bool

func (a activePods) has(node string, holder v1alpha1.UnitHolder) bool {
	return a[podKey{node, holder.Namespace, holder.Pod}] || a[podKey{node, "", holder.Pod}]
}

// listActivePods reads those of one node, or of all if node is empty. It asks for the table that kubectl prints,
// which is the only small form of a pod that names its node. A fleet's table comes without the pods' metadata,
// and so without their namespaces, because managedFields would make it many times larger.
func (c *cluster) listActivePods(ctx context.Context, node string) (activePods, error) {
	api, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	selector, include := "status.phase!=Succeeded,status.phase!=Failed", metav1.IncludeNone
	if node != "" {
		selector, include = selector+",spec.nodeName="+node, metav1.IncludeMetadata
	}
	answer := api.RESTClient().Get().Resource("pods").Param("fieldSelector", selector).Param("includeObject", string(include)).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(ctx)
	body, err := answer.Raw()
	if err != nil {
		return nil, answer.Error()
	}
	var table struct {
		ColumnDefinitions []metav1.TableColumnDefinition
		Rows              []struct {
			Cells  []any
			Object metav1.PartialObjectMetadata
		}
	}
	if err := json.Unmarshal(body, &table); err != nil {
		return nil, err
	}
	column := func(name string) int {
		return slices.IndexFunc(table.ColumnDefinitions, func(d metav1.TableColumnDefinition) bool { return d.Name == name })
	}
	nameColumn, nodeColumn := column("Name"), column("Node")
	active := activePods{}
	for _, row := range table.Rows {
		if min(nameColumn, nodeColumn) < 0 || max(nameColumn, nodeColumn) >= len(row.Cells) {
			return nil, errors.New("their table lacks the column Name or Node")
		}
		name, _ := row.Cells[nameColumn].(string)
		host, _ := row.Cells[nodeColumn].(string)
		active[podKey{host, row.Object.Namespace, name}] = true
	}
	return active, nil
}
