"""Seeded properties of the geometry on synthetic cameras, with exact correspondences in place of SIFT."""

import numpy as np
import pytest

from benchmarks.synthetic_tower import DISC_SIZE_M, STRINGS, create_orbit, locate_disc
from insulator_inspect.geometry.bundle_adjustment import CameraPrior
from insulator_inspect.geometry.cameras import LOG_FOCAL, YAW, compute_rays, project_points
from insulator_inspect.geometry.features import FEATURE_SIGMA, Features, select_pairs
from insulator_inspect.geometry.intersection import CENTER_SIGMA_RATIO, Sightings
from insulator_inspect.geometry.reconstruction import reconstruct_cameras
from insulator_inspect.geometry.survey import Scene, Survey

TAG_SIGMAS = np.array([0.4, 0.4, 0.3, 0.08, 0.02, 0.01, 0, 0])
DEFECTS = np.array([locate_disc(0, 4), locate_disc(3, 9), locate_disc(4, 13)])
ARC = create_orbit([60, 75, 90, 105, 120, 135])
seeds = pytest.mark.parametrize("seed", range(2))


def project_visible(cameras, points):
    projected, depths = project_points(cameras, np.arange(len(cameras))[:, None], points)
    return projected, depths, (depths > 1) & (np.abs(projected) < (0.5, 0.375)).all(2)


def reconstruct(random, cameras, tag_errors=0, components=None, visits=None):
    """Only cameras of one of ``components`` share tie points, of which 5% are false."""
    tags = cameras + random.normal(size=cameras.shape) * TAG_SIGMAS + tag_errors
    tags[:, LOG_FOCAL] -= 0.1
    lenses = np.unique(cameras[:, LOG_FOCAL], return_inverse=True)[1]
    visits = np.zeros(len(cameras), int) if visits is None else np.array(visits)
    prior = CameraPrior(tags, visits, lenses, np.full(len(cameras), 0.12))
    points = np.vstack([random.uniform((-30, -30, -1), (30, 30, 1), (200, 3)), random.normal((0, 0, 12), 2, (40, 3))])
    projected, _, is_visible = project_visible(cameras, points)
    projected += (
        random.normal(size=projected.shape)
        * FEATURE_SIGMA
        * np.where(random.random((len(cameras), 240, 1)) < 0.05, 30, 0.5)
    )
    components = components or [0] * len(cameras)
    matches = {
        (first, second): np.flatnonzero(is_visible[first] & is_visible[second]).repeat(2).reshape(-1, 2)
        for first, second in select_pairs(tags)
        if components[first] == components[second]
    }
    return prior, reconstruct_cameras(prior, [Features(points, None) for points in projected], matches)


def survey(
    random, cameras, defects=DEFECTS, is_detected=True, has_insulators=True, weak_cameras=(), poses=None, **options
):
    """Return the ``Survey``, and the indices in ``defects`` that each of its clusters holds."""
    prior, reconstruction = poses or reconstruct(random, cameras, **options)
    strings = STRINGS[: len(STRINGS) * has_insulators]
    projected, depths, is_visible = project_visible(cameras, np.vstack([defects, strings.mean(1)]))
    is_visible[:, : len(defects)] &= is_detected
    object_indices, camera_indices = np.nonzero(is_visible.T)
    is_defect = object_indices < len(defects)
    sizes_m = np.where(is_defect, DISC_SIZE_M, 2.5)
    sizes = sizes_m * np.exp(cameras[camera_indices, LOG_FOCAL]) / depths[camera_indices, object_indices]
    points = projected[camera_indices, object_indices] + random.normal(size=(len(sizes), 2)) * 0.05 * sizes[:, None]
    is_weak = is_defect & np.isin(camera_indices, weak_cameras)
    scene = Scene(
        np.tile((4000, 3000), (len(cameras), 1)),
        Sightings(camera_indices, points, CENTER_SIGMA_RATIO * sizes, sizes, sizes_m),
        is_defect,
        np.equal.outer(camera_indices, camera_indices) | np.not_equal.outer(is_defect, is_defect),
        [[index] for index in np.flatnonzero(is_defect & ~is_weak).tolist()],
        np.flatnonzero(is_weak).tolist(),
        np.flatnonzero(~is_defect).tolist(),
        camera_indices[~is_defect],
        (points[:, None] + sizes[:, None, None] * [[-0.6], [0.6]])[~is_defect],
    )
    result = Survey(prior, reconstruction, scene)
    return result, sorted(sorted(set(object_indices[cluster].tolist())) for cluster in result.clusters)


def test_rays_invert_the_projection_with_roll_and_distortion():
    cameras = ARC + np.array([0, 0, 0, 0, 0, 0.3, 0, -0.1])
    projected, _ = project_points(cameras, np.arange(len(cameras)), DEFECTS[0])
    expected = DEFECTS[0] - cameras[:, :3]
    assert compute_rays(cameras, projected) == pytest.approx(
        expected / np.linalg.norm(expected, axis=1)[:, None], abs=1e-5
    )


@seeds
def test_noisy_views_give_one_cluster_for_each_defect_at_its_position(seed):
    result, clusters = survey(np.random.default_rng(seed), ARC)
    assert clusters == [[0], [1], [2]]
    points = result.bundle.fit_points(sorted(result.clusters, key=min)).points
    assert np.linalg.norm(points - DEFECTS, axis=1).max() < 1.5
    assert np.linalg.norm(result.find_structure_center()) < 1.5


@pytest.mark.parametrize("error_deg", [30, 90, 180])
def test_a_wrong_yaw_tag_is_corrected(error_deg):
    errors = np.zeros_like(ARC)
    errors[2, YAW] = np.radians(error_deg)
    result, clusters = survey(np.random.default_rng(error_deg), ARC, tag_errors=errors)
    assert clusters == [[0], [1], [2]]
    assert np.cos(result.bundle.cameras[2, YAW] - ARC[2, YAW]) > np.cos(np.radians(5))


@seeds
def test_a_hovering_drone_merges_its_parallel_rays(seed):
    random = np.random.default_rng(seed)
    cameras = ARC[[2] * 4] + random.normal(size=(4, 8)) * [0.03, 0.03, 0.03, 0.05, 0.03, 0, 0, 0]
    assert survey(random, cameras)[1] == [[0], [1], [2]]


@seeds
def test_parallel_rays_to_two_defects_stay_apart(seed):
    offset = np.array([0, 2, 0])
    cameras, defects = ARC[[2, 2]], np.array([DEFECTS[1], DEFECTS[1] + offset])
    cameras[1, :3] += offset
    assert survey(np.random.default_rng(seed), cameras, defects, np.eye(2, dtype=bool))[1] == [[0], [1]]


@seeds
def test_a_zoom_lens_joins_the_wide_views(seed):
    cameras = np.vstack([ARC[::2], create_orbit([70, 95, 125], distance_m=35, focal_mm=90)])
    assert survey(np.random.default_rng(seed), cameras)[1] == [[0], [1], [2]]


@pytest.mark.parametrize("components", [None, list(range(len(ARC)))], ids=["images", "tags"])
def test_three_adjacent_discs_never_become_fewer_defects(components):
    """Each disc is detected in about half of the images, and no image has all three."""
    random, defects = np.random.default_rng(0), np.array([locate_disc(3, number) for number in (7, 8, 9)])
    poses = reconstruct(random, ARC, components=components)
    masks = random.random((100, len(ARC), 3)) < 0.45
    masks = masks[masks.any(1).all(1) & (masks.sum(2).max(1) == 2)][:6]
    assert [len(survey(random, ARC, defects, mask, poses=poses)[1]) >= 3 for mask in masks] == [True] * 6


@pytest.mark.parametrize("numbers", [(7, 9), (7, 8, 9)])
def test_adjacent_discs_that_every_image_shows_are_one_defect_each(numbers):
    defects = np.array([locate_disc(3, number) for number in numbers])
    assert survey(np.random.default_rng(0), ARC, defects)[1] == [[index] for index in range(len(numbers))]


@seeds
def test_opposite_sides_without_common_tie_points_are_aligned(seed):
    cameras = create_orbit([70, 90, 110, 250, 270, 290])
    assert survey(np.random.default_rng(seed), cameras, components=[0, 0, 0, 1, 1, 1])[1] == [[0], [1], [2]]


def test_visits_with_another_gps_bias_and_season_are_aligned_or_left_apart():
    visits = [0, 1] * 3
    errors = np.outer(visits, [2.5, -2, 4, 0, 0, 0, 0, 0])
    options = dict(tag_errors=errors, components=visits, visits=visits)
    results = [survey(np.random.default_rng(seed), ARC, **options)[1] for seed in range(4)]
    assert all(len(cluster) == 1 for clusters in results for cluster in clusters)
    assert results.count([[0], [1], [2]]) >= 3


@seeds
def test_a_new_defect_on_the_next_string_does_not_take_the_place_of_a_repaired_one(seed):
    visits, defects = [0, 1] * 3, np.array([locate_disc(3, 9), locate_disc(5, 9)])  # one is 4 m below the other
    errors, is_detected = np.outer(visits, [0, 0, 4, 0, 0, 0, 0, 0]), np.equal.outer(visits, [0, 1])
    options = dict(tag_errors=errors, components=visits, visits=visits)
    assert survey(np.random.default_rng(seed), ARC, defects, is_detected, **options)[1] == [[0], [1]]


@seeds
def test_tags_alone_merge_an_isolated_defect_and_never_two(seed):
    options = dict(components=list(range(len(ARC))), has_insulators=False)
    assert survey(np.random.default_rng(seed), ARC, DEFECTS[:1], **options)[1] == [[0]]
    defects = np.array([locate_disc(3, 4), locate_disc(3, 10), DEFECTS[0]])
    assert all(len(cluster) == 1 for cluster in survey(np.random.default_rng(seed), ARC, defects, **options)[1])


def test_weak_boxes_need_a_defect_from_another_view():
    is_detected = np.ones((len(ARC), 3), bool)
    is_detected[:2, 2] = False
    result, clusters = survey(np.random.default_rng(0), ARC, is_detected=is_detected, weak_cameras=[2, 3, 4, 5])
    assert clusters == [[0], [1]]
    assert list(map(len, result.clusters)) == [len(ARC)] * 2
